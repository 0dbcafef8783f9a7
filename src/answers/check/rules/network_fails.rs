//! The rule `network-fails`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "network-fails",
    severity: Severity::Fault,
    tests: &[Test::Cluster(in_pairs), Test::Cluster(among_all)],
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
