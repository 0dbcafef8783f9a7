//! The cases in which `nvidia-smi` is known to label a pair wrongly. Each applies only if its cause
//! is present on the machine.

use crate::snapshot::{IdSet, Label, Paste};
use crate::topology::{Device, Topology};

/// The oldest driver whose NVML topo can read. It and all later drivers have the label `NODE`.
const OLDEST_SUPPORTED: u32 = 470;

pub(super) fn find(
    topology: &Topology<'_>,
    paste: &Paste,
    pair: Option<(&Device, &Device)>,
    theirs: Label,
    ours: Label,
) -> Option<&'static str> {
    use Label::{Node, Phb, Sys};

    let swapped = matches!((theirs, ours), (Node, Sys) | (Sys, Node));
    let driver = topology.driver_branch();
    let too_old = paste.predates_node && driver.is_none_or(|driver| driver < OLDEST_SUPPORTED);
    let has_cpuless_nodes =
        topology.numa_nodes().any(|(_, node)| node.cpus.known().is_some_and(IdSet::is_empty));

    let in_two_cliques = pair.is_some_and(|(a, b)| {
        // Within one clique these GPUs would have that label.
        topology.switch_links(b) > 0 && theirs == Label::NvLink(topology.switch_links(a))
    });

    if in_two_cliques && !ours.is_nvlink() {
        Some(
            "the GPUs are in different fabric cliques, so no NVLink connects them, but \
             nvidia-smi ignores cliques",
        )
    } else if swapped && is_confined(topology) {
        Some("inside a cpuset, nvidia-smi confuses NODE and SYS")
    } else if swapped && has_cpuless_nodes {
        Some("with CPU-less NUMA nodes, nvidia-smi confuses NODE and SYS")
    } else if too_old && matches!((theirs, ours), (Sys | Phb, Node)) {
        Some("that driver is too old to have the label NODE")
    } else if driver == Some(535) && (theirs, ours) == (Sys, Node) {
        Some("driver 535 prints SYS instead of NODE for devices in one NUMA node")
    } else {
        None
    }
}

/// Whether the cpuset leaves out a CPU or a NUMA node.
fn is_confined(topology: &Topology<'_>) -> bool {
    let host = &topology.snapshot.host;
    let lacks_a_node =
        |allowed: &IdSet| topology.numa_nodes().any(|(&id, _)| !allowed.contains(id));
    let cpus = host.cpus.known().zip(host.cpuset_cpus.known());
    cpus.is_some_and(|(all, allowed)| !all.without(allowed).is_empty())
        || host.cpuset_nodes.known().is_some_and(lacks_a_node)
}
