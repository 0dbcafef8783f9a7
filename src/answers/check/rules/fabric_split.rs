//! The rule `fabric-split`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "fabric-split",
    severity: Severity::Warning,
    tests: &[Test::Host(split), Test::Fleet(apart_from_the_rack)],
    summary: "GPUs that should share an NVLink domain are in different ones.",
    meaning: "The GPUs of one machine are in different fabric cliques, or a node is in another \
        clique than the rest of its rack.",
    why: "NVLink does not join two cliques, so their data takes PCIe or the network. `nvidia-smi \
        topo -m` still shows NV# for such pairs.",
    fix: "Unless the split is meant, put the GPUs in one NVLink partition.",
    without_root: "Keep each job within one clique, as `topo pick` does.",
};

fn split(case: &Case<'_>) -> Option<Finding> {
    let cliques = by_fabric(case, |_, fabric| fabric.is_ready().then_some(fabric.clique));
    if cliques.len() < 2 {
        return None;
    }
    let parts = cliques.iter().map(|(clique, gpus)| format!("{} in {clique}", names(gpus)));
    let summary = format!(
        "The GPUs are in different fabric cliques, which NVLink does not join: {}.",
        words::some(parts, 4)
    );
    let finding = Finding::new(Code::FabricSplit, summary)
        .on(cliques.into_values().flatten())
        .advise(
            Remedy::Lasting,
            "Unless that is meant, put the machine's GPUs in one NVLink partition.",
        )
        .advise(Remedy::Workaround, "Keep each job within one clique, as `topo pick` does.");
    Some(finding)
}

fn apart_from_the_rack(fleet: &Summary, _: &Expectation) -> Vec<(NodeId, Finding)> {
    let findings = fleet.domains.strays().into_iter().map(|stray| {
        let summary = format!(
            "It is in {}, so NVLink does not join it to the nodes in {}.",
            stray.own, stray.rack
        );
        let fix = "Unless that is meant, have the rack's operator check its partition.";
        (stray.node, Finding::new(Code::FabricSplit, summary).advise(Remedy::Lasting, fix))
    });
    findings.collect()
}
