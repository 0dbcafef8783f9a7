//! The rule `no-imex-channel`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "no-imex-channel",
    severity: Severity::Warning,
    tests: &[Test::Fleet(lacking)],
    summary: "A node of a multi-node NVLink domain has no IMEX channel.",
    meaning: "To share GPU memory with other nodes over NVLink, a node needs an IMEX channel. \
              That is a device file in /dev/nvidia-caps-imex-channels, and this node has none.",
    why: "NCCL cannot use NVLink to other nodes. NCCL versions 2.26 to 2.30 fail to start.",
    fix: "Start the service nvidia-imex, and create /dev/nvidia-caps-imex-channels/channel0. If \
          the job runs in a container, pass that file into it.",
    without_root: "Set NCCL_MNNVL_ENABLE=0. NCCL then uses the network between the nodes, which \
                   is slower.",
};

fn lacking(fleet: &Summary, _: &Expectation) -> Vec<(NodeId, Finding)> {
    let finding = Finding::new(
        Code::NoImexChannel,
        "The node has no IMEX channel, so NCCL cannot use NVLink to other nodes.",
    )
    .advise(
        Remedy::Lasting,
        "Create /dev/nvidia-caps-imex-channels/channel0. If the job runs in a container, pass \
         that file into it.",
    );
    let shared = fleet.domains.iter().filter(|(_, members)| members.nodes.len() > 1);
    let nodes = shared.flat_map(|(_, members)| &members.nodes);
    nodes
        .filter(|node| fleet.without_imex.contains(node))
        .map(|&node| (node, finding.clone()))
        .collect()
}
