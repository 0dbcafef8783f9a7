//! The rule `network-fails`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "network-fails",
    severity: Severity::Fault,
    tests: &[Test::Host(interface_in_log), Test::Cluster(in_pairs), Test::Cluster(among_all)],
    summary: "NCCL cannot move data between nodes.",
    meaning: "NCCL failed between nodes in `topo check --cluster`, or the first error in a job's \
        log comes from the network.",
    why: "A job that spans these nodes hangs or crashes, although each node works by itself.",
    fix: "Follow the fix in the report. The usual causes are a wrong network interface, a \
        firewall, different MTUs, and a wrong GID index on RoCE.",
    without_root: "Choosing the interface or the NICs takes only variables, such as \
        NCCL_SOCKET_IFNAME. For a fault of a cable or a switch, leave the node out and tell the \
        operator.",
};

fn interface_in_log(case: &Case<'_>) -> Option<Finding> {
    let log = case.log.as_ref()?;
    let nodes = Setup::in_log(log.run);
    let wrong = wrong_interface(log, &nodes)?;
    let mut finding = Finding::new(
        Code::NetworkFails,
        format!("The nodes cannot reach each other. {}", wrong.in_words(&nodes)),
    )
    .because(log.root().map(|root| format!("That explains the first error, at {}.", root.quote())));
    finding.hosts.extend(wrong.nodes.iter().map(|&position| nodes[position].name.clone()));
    Some(if wrong.better.is_empty() {
        finding.advise(Remedy::Lasting, "Set NCCL_SOCKET_IFNAME to the interface by which the nodes reach each other. This lists them:").run("ip -br addr")
    } else {
        finding
            .advise(Remedy::Lasting, "On all nodes, name the interface that they share. `topo check --cluster` tests that setting.")
            .run(format!("export NCCL_SOCKET_IFNAME={}", wrong.better.iter().join(",")))
    })
}

fn in_pairs(test: &ClusterTest, roster: &Roster) -> Vec<(NodeId, Finding)> {
    of_suspects(test, roster, Code::NetworkFails, |crossing, partners| {
        Some(format!("NCCL fails with {partners}: {}", failure(crossing.failure.as_ref()?)))
    })
}

/// A failure of all nodes together is theirs alike, unless something else explains it.
fn among_all(test: &ClusterTest, _: &Roster) -> Vec<(NodeId, Finding)> {
    let runs = test.round_of_all();
    let failed = runs.values().flat_map(|run| &run.ranks).filter(|rank| rank.ending.is_fault());
    let Some(rank) =
        failed.min_by_key(|rank| rank.said.is_empty()).filter(|_| !test.has_a_culprit())
    else {
        return Vec::new();
    };
    let summary = format!("No pair failed, but NCCL fails among all nodes: {}", failure(rank));
    runs.keys().map(|&node| (test.id(node), Finding::new(Code::NetworkFails, &summary))).collect()
}

/// How a rail failed, with NCCL's words, and their cause if that is known.
fn failure(rail: &Rank) -> String {
    let mut text = format!("{}.", rail.ending);
    if let Some(warning) = rail.said.first() {
        text += &format!(" It says \"{}\".", warning.text);
    }
    if let Some(Message { cause, fix, .. }) = Message::among(&rail.said) {
        text += &format!(" {cause} {fix}");
    }
    text
}
