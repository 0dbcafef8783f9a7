//! The findings about NVLink domains that span nodes.

use std::collections::BTreeSet;

use super::{Charge, Domains, NodeId};
use crate::answers::check::{Code, Severity};
use crate::util::words;

/// `due` is how many GPUs each domain should have.
pub(super) fn charges(
    domains: &Domains,
    without_imex: &BTreeSet<NodeId>,
    due: Option<u32>,
) -> Vec<Charge> {
    let mut charges = Vec::new();
    for stray in domains.strays() {
        let text = format!(
            "It is in {}, so NVLink does not join it to the nodes in {}. Unless that is meant, have the \
   rack's operator check its partition.",
            stray.own, stray.rack
        );
        charges.push(Charge::new(stray.node, Code::FabricSplit, Severity::Warning, text));
    }
    for (domain, members) in domains.iter() {
        for &node in &members.nodes {
            if members.nodes.len() > 1 && without_imex.contains(&node) {
                const NO_IMEX: &str = "It has no IMEX channel, so NCCL cannot use NVLink to other nodes. Create \
      /dev/nvidia-caps-imex-channels/channel0, and pass it into any container.";
                charges.push(Charge::new(node, Code::NoImexChannel, Severity::Warning, NO_IMEX));
            }
            if let Some(due) = due.filter(|&due| due as usize != members.gpus) {
                let text = format!(
                    "Its NVLink domain ({domain}) has {}, not {due}.",
                    words::count(members.gpus, "GPU")
                );
                charges.push(Charge::new(node, Code::NotAsExpected, Severity::Fault, text));
            }
        }
    }
    charges
}
