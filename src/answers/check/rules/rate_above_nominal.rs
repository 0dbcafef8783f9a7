//! The rule `rate-above-nominal`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "rate-above-nominal",
    severity: Severity::Note,
    tests: &[Test::Host(above_nominal)],
    summary: "A measured rate is higher than the link can carry.",
    meaning: "The measured rate is above the link's nominal rate, which is its theoretical \
              maximum. Either the measurement is wrong, or topo has the wrong speed for the link.",
    why: "You cannot rely on this measurement, or on comparisons with it.",
    fix: "Measure again with `topo check --bandwidth`. If the rate is still too high, report it \
          as a bug in topo, and attach the output of `topo snapshot`.",
    without_root: "You can measure again and take a snapshot without root.",
};

fn above_nominal(case: &Case<'_>) -> Option<Finding> {
    const SUMMARY: &str = "A measured rate is higher than its link can carry. Either the \
                           measurement or topo's speed for the link is wrong, so do not rely on \
                           it.";

    let all = Measured::all(case);
    let found = all.iter().filter_map(|measured| {
        let nominal = measured.nominal.filter(|&nominal| measured.rate > nominal)?;
        Some((measured, format!("the route allows {nominal:.1} GB/s")))
    });
    Some(with_rates(Finding::new(Code::RateAboveNominal, SUMMARY), &non_empty(found)?))
}
