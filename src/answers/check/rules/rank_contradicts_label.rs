//! The rule `rank-contradicts-label`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "rank-contradicts-label",
    severity: Severity::Warning,
    tests: &[Test::Host(rank)],
    summary: "CUDA rates a pair with more NVLinks as worse than a pair with fewer.",
    meaning: "CUDA gives each pair a performance rank, where 0 is the best. Here that order \
        contradicts the number of NVLinks.",
    why: "Either the links or CUDA's view of them is wrong, and programs that choose GPUs by this \
        number choose badly.",
    fix: "Run `topo check --bandwidth` to measure which is right. If the pair is slow, power the \
        machine off and on.",
    without_root: "The measurement needs no root. Send its report to the operator.",
};

fn rank(case: &Case<'_>) -> Option<Finding> {
    let ranked =
        || case.report.pairs().iter().filter_map(|pair| Some((pair, pair.label()?, pair.rank()?)));
    let kinds: BTreeSet<(u32, Label)> = ranked().map(|(_, label, rank)| (rank, label)).collect();
    let mut lines: BTreeMap<String, Vec<&Pair>> = BTreeMap::new();
    for (pair, label, rank) in ranked() {
        if let Some((better, other)) =
            kinds.iter().find(|(better, other)| *better < rank && other.nvlinks() < label.nvlinks())
        {
            lines
                .entry(format!("{label} has rank {rank}, behind {other} with rank {better}"))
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
        "CUDA ranks a pair with more NVLinks behind one with fewer.",
    )
    .with_severity(if case.topology.may_mistake_routes() {
        Severity::Note
    } else {
        Severity::Warning
    })
    .on_pairs(lines.into_values().flatten())
    .because(evidence)
    .advise(Remedy::Next, "Measure which of the two is right:")
    .run("topo check --bandwidth");
    Some(finding)
}
