//! The rule `rate-above-nominal`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "rate-above-nominal",
    severity: Severity::Note,
    tests: &[Test::Host(above_nominal)],
    summary: "A measured rate is higher than the link can carry.",
    meaning: "Either the measurement is wrong, or topo has the wrong speed for the link.",
    why: "Do not rely on this figure, or on comparisons with it.",
    fix: "Measure again with `topo check --bandwidth`. If it stays, report it as a bug of topo \
        with a snapshot.",
    without_root: "Neither step needs root.",
};

fn above_nominal(case: &Case<'_>) -> Option<Finding> {
    const SUMMARY: &str = "A figure is above its link's nominal rate, so topo has the figure or the link \
        wrong. Do not rely on it.";

    let all = Measured::all(case);
    let found = all.iter().filter_map(|measured| {
        let nominal = measured.nominal.filter(|&nominal| measured.rate > nominal)?;
        Some((measured, format!("the route allows {nominal:.1}")))
    });
    Some(with_rates(Finding::new(Code::RateAboveNominal, SUMMARY), &non_empty(found)?))
}
