//! The rule `fabric-split`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "fabric-split",
    severity: Severity::Warning,
    tests: &[Test::Host(split), Test::Fleet(outside_rack_clique)],
    summary: "GPUs that should share an NVLink domain are in different ones.",
    meaning: "A clique is a group of GPUs that can reach each other through NVSwitches. The GPUs \
              of one machine are in different cliques, or a node is in a different clique from \
              the rest of its rack.",
    why: "There is no NVLink connection between two cliques, so their data goes over PCIe or the \
          network, which is slower. `nvidia-smi topo -m` still shows NV# for such pairs.",
    fix: "Unless the split is intended, put the GPUs in one NVLink partition.",
    without_root: "Give each job GPUs from only one clique. `topo pick` chooses GPUs in that way.",
};

fn split(case: &Case<'_>) -> Option<Finding> {
    let cliques = by_fabric(case, |_, fabric| fabric.is_ready().then_some(fabric.clique));
    if cliques.len() < 2 {
        return None;
    }
    let parts = cliques.iter().map(|(clique, gpus)| format!("{} in clique {clique}", names(gpus)));
    let summary = format!(
        "The GPUs are in different fabric cliques (groups with no NVLink connection between \
         them): {}.",
        words::some(parts, 4)
    );
    let finding = Finding::new(Code::FabricSplit, summary)
        .on(cliques.into_values().flatten())
        .advise(
            Remedy::Lasting,
            "Unless that is intended, put the machine's GPUs in one NVLink partition.",
        )
        .advise(
            Remedy::Workaround,
            "Give each job GPUs from only one clique, as `topo pick` does.",
        );
    Some(finding)
}

fn outside_rack_clique(fleet: &Summary, _: &Expectation) -> Vec<(NodeId, Finding)> {
    let findings = fleet.domains.strays().into_iter().map(|stray| {
        let summary = format!(
            "The node is in {}, so it has no NVLink connection to the nodes in {}.",
            stray.own, stray.rack
        );
        let fix = "Unless that is intended, ask the rack's administrator to check the node's \
                   NVLink partition.";
        (stray.node, Finding::new(Code::FabricSplit, summary).advise(Remedy::Lasting, fix))
    });
    findings.collect()
}
