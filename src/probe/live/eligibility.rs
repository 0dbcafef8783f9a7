//! Which GPUs must be left alone, and why.

use crate::snapshot::{Fact, Gpu, Skip, SkipReason};
use crate::topology::{Device, Topology};
use crate::util::words;

/// A container lists no processes but its own, so this much memory in use counts as a job.
const BUSY_MIB: u64 = 1024;
/// The same for a card that can drive a display, where a desktop holds memory of its own.
const BUSY_DESKTOP_MIB: u64 = 4096;
/// The product lines that have display outputs.
const DESKTOP_NAMES: [&str; 4] = ["GeForce", "RTX", "Quadro", "TITAN"];

/// Why a GPU should not even be opened.
pub(super) fn objection(topology: &Topology<'_>, gpu: &Device, include_busy: bool) -> Option<Skip> {
    let skip = |reason: SkipReason, detail: &str| Some(Skip::new(reason, detail));
    if topology.is_unresponsive(gpu) {
        return skip(SkipReason::Unusable, "it does not answer NVML");
    }
    if topology.is_in_mig(gpu) {
        return skip(SkipReason::Mig, "MIG is enabled");
    }
    let nvml = topology.nvml().known();
    if nvml.is_some_and(|nvml| nvml.confidential_computing == Fact::Known(true)) {
        return skip(SkipReason::ConfidentialComputing, "confidential computing is on");
    }
    let Some(cuda) = topology.cuda().known() else {
        let reason = topology.cuda().error().map_or("libcuda was not found", |error| &error.reason);
        return skip(SkipReason::NoCuda, reason);
    };
    if topology.cuda_ordinal(gpu).is_none() {
        return match cuda.unidentified.first() {
            Some(error) => skip(SkipReason::Unusable, error),
            None => skip(SkipReason::Hidden, "hidden from CUDA"),
        };
    }
    if include_busy {
        return None;
    }
    skip(SkipReason::Busy, &sign_of_a_job(gpu, topology.gpu(gpu))?)
}

fn sign_of_a_job(gpu: &Device, state: Option<&Gpu>) -> Option<String> {
    let processes = state.and_then(|state| state.processes.get());
    // Where a GPU's memory is a NUMA node, the page cache lands in it.
    let used_mib = match state {
        Some(state) if state.numa_node.known().is_none() => state.memory_used_mib.get(),
        _ => None,
    };
    let name = gpu.description().unwrap_or_default();
    let is_desktop = DESKTOP_NAMES.iter().any(|line| name.contains(line));
    let busy_mib = if is_desktop { BUSY_DESKTOP_MIB } else { BUSY_MIB };
    match (processes, used_mib) {
        (Some(count @ 1..), _) => {
            Some(format!("busy with {}", words::count(count as usize, "job")))
        }
        (_, Some(mib)) if mib >= busy_mib => Some(format!("busy, with {} GiB in use", mib >> 10)),
        (None, None) => Some("NVML cannot tell whether it is busy".into()),
        _ => None,
    }
}
