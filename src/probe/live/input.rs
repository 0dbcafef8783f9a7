//! Builds the test plan from the snapshot, and marks the GPUs that must not be tested. The rest of
//! the test reads only the plan.

use std::collections::BTreeMap;
use std::env;

use super::LiveTest;
use super::plan::{Pairing, Plan, PlannedGpu, RouteClass};
use crate::snapshot::{BusId, Fact, FunctionId, Label, Skip, SkipReason};
use crate::topology::{Device, Occupancy, Topology, cause_of_hangs};
use crate::util::words;

const USUAL_BYTES: u64 = 4 << 20;
/// Large enough that a transfer takes longer than requesting it does, so the link stays busy.
const LOADING_BYTES: u64 = 64 << 20;

pub(super) fn plan(topology: &Topology<'_>, test: &LiveTest) -> Plan {
    let gpus: Vec<(BusId, &Device)> =
        topology.selected_gpus().filter_map(|gpu| Some((gpu.bus_id()?, gpu))).collect();
    let busy = topology.gpus().iter().filter(|gpu| Occupancy::of(topology, gpu).is_busy());
    let busy: Vec<usize> = busy.filter(|_| !test.include_busy).map(|gpu| gpu.number).collect();
    let mut pairings = BTreeMap::new();
    for &from in &gpus {
        for &to in gpus.iter().filter(|to| to.0 != from.0) {
            pairings.insert((from.0, to.0), pairing(topology, from.1, to.1, &busy));
        }
    }
    let usual = if test.soak.is_some() { LOADING_BYTES } else { USUAL_BYTES };
    let untimed = test.buffer_bytes.unwrap_or(usual);
    let timed = test.buffer_bytes.unwrap_or(LOADING_BYTES).max(size_beyond_caches(topology));
    let in_pages = |bytes: u64| bytes.next_multiple_of(4096).min(LiveTest::LARGEST_BUFFER) as usize;
    Plan {
        gpus: gpus.iter().map(|&(id, gpu)| planned(topology, id, gpu, test)).collect(),
        pairings,
        bytes: in_pages(if test.is_timed() { timed } else { untimed }),
        untimed_bytes: in_pages(untimed),
        timed: test.is_timed(),
        concurrent: test.concurrent,
        soak: test.soak,
    }
}

/// When one GPU is in MIG mode, CUDA shows the non-MIG GPUs only if `CUDA_VISIBLE_DEVICES` names
/// them. If GPUs are hidden for that reason, returns the UUIDs of the non-MIG GPUs, unless the user
/// has set the variable.
pub(super) fn hidden_by_mig(topology: &Topology<'_>) -> Option<String> {
    let (split, whole): (Vec<&Device>, Vec<&Device>) =
        topology.gpus().iter().partition(|gpu| topology.state(gpu).is_in_mig());
    let is_hidden = |gpu: &&Device| gpu.uuid().is_some() && topology.cuda_ordinal(gpu).is_none();
    let is_chosen = topology.snapshot.cuda.known()?.visible_devices.known().is_some();
    (!is_chosen && !split.is_empty() && whole.iter().any(is_hidden))
        .then(|| itertools::join(whole.iter().filter_map(|gpu| gpu.uuid()), ","))
}

/// The GPUs that the user's `CUDA_VISIBLE_DEVICES` selects, or `None` if it selects all. Also
/// `None` if CUDA shows fewer GPUs than the variable names, because the missing GPU may have
/// failed.
pub(super) fn selected_by_cuda(topology: &Topology<'_>) -> Option<Vec<FunctionId>> {
    let (cuda, list) = (topology.snapshot.cuda.known()?, env::var("CUDA_VISIBLE_DEVICES").ok()?);
    // CUDA stops reading at an empty or negative entry.
    let entries = list.split(',').map(str::trim);
    let named = entries.take_while(|entry| !entry.is_empty() && !entry.starts_with('-')).count();
    if named == 0 || cuda.gpus.len() < named {
        return None;
    }
    // CUDA gives a lost GPU's number to the next one, so the list may have meant the lost one.
    let is_meant = |gpu: &&Device| {
        topology.cuda_ordinal(gpu).is_some() || topology.state(gpu).is_unresponsive()
    };
    let ids: Vec<FunctionId> = topology.gpus().iter().filter(is_meant).map(|gpu| gpu.id).collect();
    (1..topology.gpus().len()).contains(&ids.len()).then_some(ids)
}

/// The smallest buffer for timing. A smaller one would measure the L2 cache instead of the link.
fn size_beyond_caches(topology: &Topology<'_>) -> u64 {
    let gpus = topology.snapshot.cuda.known().into_iter().flat_map(|cuda| cuda.gpus.values());
    gpus.map(|gpu| 4 * u64::from(gpu.l2_bytes)).max().unwrap_or(0)
}

fn planned(topology: &Topology<'_>, id: BusId, gpu: &Device, test: &LiveTest) -> PlannedGpu {
    let ends = topology.hops_above(gpu.id).into_iter().flat_map(|hop| hop.ends());
    let cpus = topology.host_bridge_of(gpu).and_then(|bridge| bridge.cpus.clone());
    PlannedGpu {
        id,
        name: gpu.to_string(),
        reason_to_skip: reason_to_skip(topology, gpu, test.include_busy),
        node: topology.numa_node_of(gpu).get(),
        nominal: topology.host_gb_per_s(gpu),
        cpus: cpus.unwrap_or_default(),
        link_ends: ends.filter_map(|(id, end)| Some((id.address()?, end.max))).collect(),
    }
}

/// `busy` has the numbers of the GPUs whose jobs must not be put at risk.
fn pairing(topology: &Topology<'_>, from: &Device, to: &Device, busy: &[usize]) -> Pairing {
    let risk = if busy.is_empty() { None } else { cause_of_hangs(topology, from, to) };
    let claim = match (topology.claim(from, to), risk) {
        (Fact::Known(claim), Some(cause)) if claim.access => {
            let detail = format!(
                "{cause}, so the test could freeze this host, and a job is running on {}",
                words::gpus(busy.iter().copied())
            );
            Err(Skip::new(SkipReason::Busy, detail))
        }
        (Fact::Known(claim), _) => Ok(claim),
        (Fact::Unreadable(error), _) => Err(Skip::new(SkipReason::Unusable, error.reason)),
        _ => Err(Skip::new(
            SkipReason::Unusable,
            "CUDA did not report whether peer access is available",
        )),
    };
    let class = match topology.label(from, to) {
        Some(Label::NvLink(_)) => RouteClass::NvLink,
        Some(Label::Pix | Label::Pxb) => RouteClass::Switch,
        Some(Label::Phb | Label::Node) => RouteClass::Cpu,
        Some(Label::Sys) => RouteClass::Sockets,
        None => RouteClass::Unknown,
    };
    Pairing { claim, class, nominal: topology.gb_per_s(from, to) }
}

/// Why a GPU should not even be opened.
pub(super) fn reason_to_skip(
    topology: &Topology<'_>,
    gpu: &Device,
    include_busy: bool,
) -> Option<Skip> {
    let skip = |reason: SkipReason, detail: &str| Some(Skip::new(reason, detail));
    if topology.state(gpu).is_unresponsive() {
        return skip(
            SkipReason::Unusable,
            "the GPU does not respond to NVML (the driver's management library)",
        );
    }
    if topology.state(gpu).is_in_mig() {
        return skip(SkipReason::Mig, "MIG is enabled");
    }
    let nvml = topology.snapshot.nvml.known();
    if nvml.is_some_and(|nvml| nvml.confidential_computing == Fact::Known(true)) {
        return skip(SkipReason::ConfidentialComputing, "confidential computing is on");
    }
    let Some(cuda) = topology.snapshot.cuda.known() else {
        let reason =
            topology.snapshot.cuda.error().map_or("libcuda was not found", |error| &error.reason);
        return skip(SkipReason::NoCuda, reason);
    };
    if topology.cuda_ordinal(gpu).is_none() {
        return match cuda.unidentified.first() {
            Some(error) => skip(SkipReason::Unusable, error),
            None => skip(SkipReason::Hidden, "hidden from CUDA"),
        };
    }
    match Occupancy::of(topology, gpu) {
        Occupancy::Busy(sign) if !include_busy => skip(SkipReason::Busy, &sign),
        Occupancy::Unknown if !include_busy => {
            skip(SkipReason::Busy, "NVML cannot report whether a job is using the GPU")
        }
        _ => None,
    }
}
