//! The rule `rank-contradicts-label`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "rank-contradicts-label",
    severity: Severity::Warning,
    tests: &[Test::Host(contradiction)],
    summary: "CUDA gives a GPU pair with more NVLinks a worse performance rank than a pair with \
              fewer.",
    meaning: "CUDA gives each GPU pair a P2P performance rank, where 0 is the best. A pair with \
              more NVLinks should be at least as good as a pair with fewer, but here it has a \
              worse performance rank.",
    why: "Either the links or CUDA's information about them is wrong. Programs that choose GPUs \
          by performance rank make a poor choice.",
    fix: "Run `topo check --bandwidth` to measure which pair is faster. If the pair with more \
          NVLinks is slow, power the machine off and on.",
    without_root: "You can run the measurement without root. Send its report to the administrator.",
};

fn contradiction(case: &Case<'_>) -> Option<Finding> {
    let ranked =
        || case.report.pairs().iter().filter_map(|pair| Some((pair, pair.label()?, pair.rank()?)));
    let kinds: BTreeSet<(u32, Label)> = ranked().map(|(_, label, rank)| (rank, label)).collect();
    let mut lines: BTreeMap<String, Vec<&Pair>> = BTreeMap::new();
    for (pair, label, rank) in ranked() {
        if let Some((better, other)) =
            kinds.iter().find(|(better, other)| *better < rank && other.nvlinks() < label.nvlinks())
        {
            lines
                .entry(format!(
                    "{label} has performance rank {rank}, which is worse than {other} with \
                     performance rank {better}"
                ))
                .or_default()
                .push(pair);
        }
    }
    let evidence = non_empty(
        lines
            .iter()
            .map(|(line, pairs)| format!("{line}: {}.", describe_pairs(pairs.iter().copied()))),
    )?;
    let finding = Finding::new(
        Code::RankContradictsLabel,
        "CUDA gives a GPU pair with more NVLinks a worse performance rank than a pair with fewer.",
    )
    .with_severity(if case.topology.routes_are_uncertain() {
        Severity::Note
    } else {
        Severity::Warning
    })
    .on_pairs(lines.into_values().flatten())
    .because(evidence)
    .advise(Remedy::Next, "Measure which pair is really faster:")
    .run("topo check --bandwidth");
    Some(finding)
}
