//! The errors that the machine has recorded itself: its links' error counters, and the kernel log.

use std::collections::BTreeMap;

use super::sysfs::Sysfs;
use super::{Probe, nvml};
use crate::snapshot::{Count, Counter, Fact, FunctionId, Snapshot};
use crate::topology::Topology;

/// Records the counters' current values, before any live test runs.
pub(super) fn begin_counting(probe: &Probe, sysfs: &Sysfs, snapshot: &mut Snapshot) {
    let count = |((function, counter), before)| Count { function, counter, before, after: None };
    snapshot.counters =
        Fact::Known(counters(probe, sysfs, snapshot).into_iter().map(count).collect());
}

pub(super) fn end_counting(probe: &Probe, sysfs: &Sysfs, snapshot: &mut Snapshot) {
    let after = counters(probe, sysfs, snapshot);
    for count in snapshot.counters.items_mut() {
        count.after = after.get(&(count.function, count.counter)).copied();
    }
}

/// Keeps the lines about GPUs, NICs and the bridges above them, and no others.
pub(super) fn add_kernel_log(sysfs: &Sysfs, snapshot: &mut Snapshot) {
    let mut log = sysfs.kernel_log();
    if let Some(logged) = log.known_mut() {
        let ours = Topology::of_any(snapshot).functions_of_interest();
        logged.retain(|logged| ours.contains(&logged.function.into()));
    }
    snapshot.kernel_log = log;
}

fn counters(
    probe: &Probe,
    sysfs: &Sysfs,
    snapshot: &Snapshot,
) -> BTreeMap<(FunctionId, Counter), u64> {
    let topology = Topology::of_any(snapshot);
    let mut counts = if probe.drivers { nvml::counters(probe, &topology) } else { BTreeMap::new() };
    for nic in topology.nics() {
        for (counter, count) in
            nic.description().map(|name| sysfs.port_counts(name)).unwrap_or_default()
        {
            *counts.entry((nic.id, counter)).or_default() += count;
        }
    }
    let functions = topology.selected_gpus().flat_map(|gpu| topology.chain(gpu.id));
    for address in functions.filter_map(FunctionId::address) {
        for (counter, count) in sysfs.aer_counts(address) {
            counts.insert((address.into(), counter), count);
        }
    }
    counts
}
