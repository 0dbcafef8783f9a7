//! The GPUs from which a set is chosen.

use super::Request;
use crate::topology::{Device, Topology};
use crate::util::words;

/// The GPUs that a job can use. Among equals the search takes the first, so those near the cpuset's
/// CPUs go first.
pub(super) fn candidates<'a>(
    topology: &'a Topology<'_>,
    request: &Request,
    checked: &Topology<'_>,
) -> Result<Vec<&'a Device>, String> {
    let visible = request.visibility.gpus(topology)?;
    let (unfit, mut gpus): (Vec<&Device>, Vec<&Device>) = visible.iter().partition(|gpu| {
        checked.is_unusable(gpu) || topology.is_unusable(gpu) || topology.is_in_mig(gpu)
    });
    if gpus.len() >= request.count {
        gpus.sort_by_cached_key(|gpu| !is_local(topology, gpu));
        return Ok(gpus);
    }
    let (wanted, total) = (words::count(request.count, "GPU"), topology.gpus().len());
    let mut message = format!("{wanted} wanted, but the machine has {total}");
    if visible.len() < total {
        message += &format!("; CUDA_VISIBLE_DEVICES hides {}", total - visible.len());
    }
    if !unfit.is_empty() {
        let names = words::gpus(unfit.iter().map(|gpu| gpu.number));
        message += &format!(
            "; {names} cannot be used: lost, faulty, waiting for the fabric or split by MIG, as \
             `topo check` will tell"
        );
    }
    Err(message)
}

pub(super) fn is_local(topology: &Topology<'_>, gpu: &Device) -> bool {
    topology.affinity(gpu).cpus.is_some_and(|cpus| !cpus.is_empty())
}
