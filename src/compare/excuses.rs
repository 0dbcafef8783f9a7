//! Where `nvidia-smi` is known to label a pair wrongly. Each excuse needs its cause to be present.

use crate::smi::Paste;
use crate::snapshot::{IdSet, Snapshot};
use crate::topology::Label;

/// Every driver that NVML can be read from has had `NODE` for years.
const OLDEST_SUPPORTED: u32 = 470;

pub(super) fn find(
    snapshot: Option<&Snapshot>,
    paste: &Paste,
    theirs: Label,
    ours: Label,
) -> Option<&'static str> {
    use Label::{Node, Phb, Sys};

    let swapped = matches!((theirs, ours), (Node, Sys) | (Sys, Node));
    let driver = snapshot
        .and_then(Snapshot::driver_version)
        .and_then(|version| version.split('.').next()?.parse().ok());
    let too_old = paste.predates_node && driver.is_none_or(|driver: u32| driver < OLDEST_SUPPORTED);
    let has_cpuless_nodes = snapshot
        .iter()
        .flat_map(|s| s.numa.values())
        .any(|node| node.cpus.known().is_some_and(IdSet::is_empty));

    if swapped && snapshot.is_some_and(is_confined) {
        Some("inside a cpuset, nvidia-smi confuses NODE and SYS")
    } else if swapped && has_cpuless_nodes {
        Some("with CPU-less NUMA nodes, nvidia-smi confuses NODE and SYS")
    } else if too_old && matches!((theirs, ours), (Sys | Phb, Node)) {
        Some("that driver is too old to have NODE")
    } else if driver == Some(535) && (theirs, ours) == (Sys, Node) {
        Some("driver 535 prints SYS within one NUMA node")
    } else {
        None
    }
}

/// Whether the cpuset leaves out a CPU or a NUMA node.
fn is_confined(snapshot: &Snapshot) -> bool {
    let host = &snapshot.host;
    let lacks_a_node = |allowed: &IdSet| snapshot.numa.keys().any(|&id| !allowed.contains(id));
    host.cpuset_cpus.known().is_some_and(|allowed| !host.cpus.without(allowed).is_empty())
        || host.cpuset_nodes.known().is_some_and(lacks_a_node)
}
