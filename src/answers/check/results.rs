//! What a check hands to those who plan a job: `topo pick` and `topo nccl`.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;

use super::{Control, Pair};
use crate::answers::nccl::Results;
use crate::snapshot::{Cause, Mechanism, Skip, SkipReason};
use crate::topology::{Device, Topology};

/// What a snapshot tells of the GPUs' health, with or without a live test.
pub(crate) fn results(topology: &Topology<'_>) -> Results {
    if topology.cuda().known().is_none() {
        return of_pairs(topology, &[]);
    }
    let gpus = topology.gpus().iter().cloned().map(Arc::new).collect_vec();
    let ends = gpus.iter().cartesian_product(&gpus).filter(|(from, to)| from.number != to.number);
    of_pairs(topology, &ends.map(|(from, to)| Pair::new(topology, from, to)).collect_vec())
}

pub(super) fn of_pairs(topology: &Topology<'_>, pairs: &[Pair]) -> Results {
    let unusable = topology.gpus().iter().filter(|gpu| is_unusable(topology, gpu));
    let mut results =
        Results { unusable: unusable.map(|gpu| gpu.id).collect(), ..Results::default() };
    for pair in pairs {
        if topology.cuda_refuses(pair.from(), pair.to()) {
            results.unclaimed.insert(pair.ids());
        }
        let tried = outcomes(pair);
        if pair.is_claimed() && !tried.is_empty() {
            results.pairs.insert(pair.ids(), tried);
        } else if pair.verdict().is_fault() {
            results.broken_copies.insert(pair.ids());
        }
    }
    results
}

/// Whether each mechanism that was tried to its end worked.
fn outcomes(pair: &Pair) -> BTreeMap<Mechanism, bool> {
    let passed = pair.trials().filter(|(_, trial)| trial.passed());
    let failed = pair.failed_mechanisms().into_iter().map(|mechanism| (mechanism, false));
    passed.map(|(mechanism, _)| (mechanism, true)).chain(failed).collect()
}

/// Whether a GPU is lost, wedged, failing by itself, not opening, or waiting for the fabric.
fn is_unusable(topology: &Topology<'_>, gpu: &Device) -> bool {
    let fabric = topology.gpu(gpu).and_then(|told| told.fabric.get());
    topology.is_unresponsive(gpu)
        || !topology.is_running(gpu)
        || fabric.is_some_and(|fabric| !fabric.is_ready())
        || topology.cuda().failed_with(Cause::FabricNotReady)
        || Control::new(topology, &Arc::new(gpu.clone())).verdict().is_fault()
        || was_given_up(topology, gpu)
}

/// Whether the live test could not open a GPU, or had to stop using it.
fn was_given_up(topology: &Topology<'_>, gpu: &Device) -> bool {
    let trials = topology.live().known().and_then(|live| live.gpus.get(&gpu.bus_id()?));
    let is_grave = |skip: &Skip| {
        matches!(skip.reason, SkipReason::Unusable | SkipReason::Wedged | SkipReason::FailedControl)
    };
    trials.is_some_and(|trials| trials.skip().into_iter().chain(&trials.withdrawn).any(is_grave))
}
