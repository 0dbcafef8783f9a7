//! Reads the error counters of the GPUs' links.

use std::collections::BTreeMap;

use nvml_wrapper::Device;
use nvml_wrapper_sys::bindings::field_id as field;

use super::watchdog::{Calls, Watchdog};
use super::{LIBRARY, links};
use crate::probe::Probe;
use crate::snapshot::{Counter, Fact, FunctionId};
use crate::topology::Topology;

/// For each NVLink counter: its NVML field up to Hopper, and its field from Blackwell on.
const NVLINK_FIELDS: [(Counter, [u32; 2]); 2] = [
    (
        Counter::NvlinkReplays,
        [field::NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY, field::NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS],
    ),
    (
        Counter::NvlinkRecoveries,
        [
            field::NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
            field::NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,
        ],
    ),
];

/// The counters of those selected GPUs that respond.
pub(in crate::probe) fn counters(
    probe: &Probe,
    topology: &Topology<'_>,
) -> BTreeMap<(FunctionId, Counter), u64> {
    let mut counts = BTreeMap::new();
    let Some(library) = LIBRARY.get() else { return counts };
    let mut watchdog = Watchdog::new(probe);
    for device in topology.selected_gpus() {
        let Some(gpu) = topology.gpu(device).filter(|gpu| !gpu.is_unresponsive()) else { continue };
        let slots = gpu
            .active_nvlinks()
            .flat_map(|bundle| bundle.links.iter())
            .max()
            .map_or(0, |last| last + 1);
        let index = device.number as u32;
        let read = watchdog.run(move |calls| {
            // The GPU is already initialised. The name differs from `ATTACH`, so that this call
            // gets the ordinary timeout.
            let handle =
                calls.make("nvmlDeviceGetHandleByIndex_v2", || library.device_by_index(index));
            handle.map(|handle| read(calls, &handle, slots))
        });
        counts.extend(read.items().iter().map(|&(counter, count)| ((device.id, counter), count)));
    }
    counts
}

fn read(calls: &Calls, gpu: &Device<'_>, slots: u32) -> Vec<(Counter, u64)> {
    let mut counts = Vec::new();
    if let Fact::Known(replays) =
        calls.make("nvmlDeviceGetPcieReplayCounter", || gpu.pcie_replay_counter())
    {
        counts.push((Counter::PcieReplays, replays.into()));
    }
    if slots == 0 {
        return counts;
    }
    let total = |id: u32| {
        links::fields(calls, gpu, id, slots)
            .into_iter()
            .flatten()
            .map(u64::from)
            .reduce(u64::saturating_add)
    };
    for (counter, ids) in NVLINK_FIELDS {
        counts.extend(ids.into_iter().find_map(total).map(|count| (counter, count)));
    }
    counts
}
