//! Each GPU by itself, with what the live test saw of it.

use std::sync::Arc;

use super::Verdict;
use super::pair::{not_run, trials_of};
use crate::snapshot::{Count, GpuTrials, Trial};
use crate::topology::{Device, Topology};

/// One GPU's test on its own memory and on host memory.
#[derive(Clone, Debug)]
pub(crate) struct Control {
    pub(crate) gpu: Arc<Device>,
    pub(crate) ordinal: Option<u32>,
    /// Without the peers, which are the report's pairs.
    pub(crate) trials: GpuTrials,
    /// What the route to the host allows, in GB/s.
    pub(crate) nominal: Option<f64>,
    /// Its own error counters, and those of the links above it.
    counts: Vec<Count>,
}

impl Control {
    pub(super) fn new(topology: &Topology<'_>, gpu: &Arc<Device>) -> Self {
        let trials = trials_of(topology, gpu);
        let in_cuda = gpu.bus_id().and_then(|id| topology.cuda().known()?.gpus.get(&id));
        Self {
            gpu: Arc::clone(gpu),
            ordinal: in_cuda.map(|gpu| gpu.ordinal),
            trials: GpuTrials {
                own: trials
                    .map_or_else(|| Trial::clone(not_run(topology)), |trials| trials.own.clone()),
                host: trials.map(|trials| trials.host.clone()).unwrap_or_default(),
                host_node: trials.and_then(|trials| trials.host_node),
                withdrawn: trials.and_then(|trials| trials.withdrawn.clone()),
                ..GpuTrials::default()
            },
            nominal: topology.host_gb_per_s(gpu),
            counts: topology.counters_above(gpu.id),
        }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        Verdict::of(&self.trials.own).max(Verdict::of(&self.trials.host))
    }

    /// How far the error counters on its way to the host rose, if any could be read.
    pub(crate) fn errors_to_host(&self) -> Option<u64> {
        total_rise(self.counts.iter().filter(|count| !count.counter.is_nvlink()))
    }

    /// The same for its way to a peer. That does not cross the links that lie above both.
    pub(crate) fn errors_to(&self, peer: &Self, over_nvlink: bool) -> Option<u64> {
        let is_shared = |count: &Count| self.counts.contains(count) && peer.counts.contains(count);
        let counts = self.counts.iter().chain(&peer.counts);
        total_rise(
            counts.filter(|count| count.counter.is_nvlink() == over_nvlink && !is_shared(count)),
        )
    }
}

fn total_rise<'a>(counts: impl Iterator<Item = &'a Count>) -> Option<u64> {
    let read_twice = counts.filter(|count| count.after.is_some());
    read_twice.map(|count| count.rise()).reduce(u64::saturating_add)
}
