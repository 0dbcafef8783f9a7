//! Blames the nodes at the ends of a cluster's failed or slow pairs.

use super::*;

/// Gives one finding for each suspected node. `describe` receives the node's first bad pair and the
/// names of the nodes at the other ends.
pub(crate) fn blame_suspected_nodes(
    test: &ClusterTest,
    roster: &Roster,
    code: Code,
    describe: impl Fn(&RailTest, &str) -> Option<String>,
) -> Vec<(NodeId, Finding)> {
    let mut findings = Vec::new();
    for (node, suspects) in test.suspects(code == Code::NetworkFails) {
        let partners =
            suspects.iter().flat_map(|one| one.rail_test.ends).filter(|end| end.0 != node);
        let partners = words::list(partners.map(|end| roster.name(test.id(end.0))).unique());
        let Some(summary) = describe(suspects[0].rail_test, &partners) else { continue };
        let mut finding = Finding::new(code, summary);
        if suspects.iter().all(|one| !one.is_certain) {
            finding.evidence.push(
                "The test does not show which of the nodes is at fault, or whether it is the \
                 network between them."
                    .into(),
            );
        }
        let rails = suspects.iter().map(|one| one.end.1).sorted().dedup().collect_vec();
        finding.concerns = match test.parts.get(&node) {
            Some(part) if rails.len() == 1 || rails.len() < part.gpus.len() => {
                words::list(rails.iter().map(|&index| part.name_rail(index)))
            }
            Some(_) => "every GPU".into(),
            None => String::new(),
        };
        findings.push((test.id(node), finding));
    }
    findings
}

/// Adds the setting with which NCCL passed on all nodes together, if one was found.
pub(crate) fn with_working_setting(test: &ClusterTest, finding: Finding) -> Finding {
    let Some(working) = test.workaround() else { return finding };
    let text = format!(
        "Use this setting on all nodes. With it, NCCL passed on all nodes together.{}",
        setting::cost(working)
    );
    finding.advise(Remedy::Now, text).run(setting::command(working))
}
