//! Each GPU by itself, with what the live test saw of it.

use std::sync::Arc;

use super::{Results, Verdict};
use crate::snapshot::{Count, Memory, Skip};
use crate::topology::{Device, Topology};

/// One GPU's test on its own memory and on host memory.
#[derive(Clone, Debug)]
pub(crate) struct Control {
    pub(crate) gpu: Arc<Device>,
    pub(crate) ordinal: Option<u32>,
    pub(crate) own: Results,
    pub(crate) host: Results,
    /// The NUMA node on which that host memory lay.
    pub(crate) host_node: Option<u32>,
    /// What the route to the host allows, in GB/s.
    pub(crate) nominal: Option<f64>,
    /// Its own error counters, and those of the links above it.
    counts: Vec<Count>,
}

impl Control {
    pub(super) fn new(topology: &Topology<'_>, gpu: &Arc<Device>) -> Self {
        Self {
            gpu: Arc::clone(gpu),
            ordinal: topology.cuda_ordinal(gpu),
            own: Results::new(topology, gpu, Memory::Gpu(gpu.id)),
            host: Results::new(topology, gpu, Memory::Host),
            host_node: topology
                .live()
                .known()
                .and_then(|live| live.host_nodes.get(&gpu.id).copied()),
            nominal: topology.host_gb_per_s(gpu),
            counts: topology.counters_above(gpu.id),
        }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        self.own.verdict().max(self.host.verdict())
    }

    /// Why it was not run, or not finished.
    pub(crate) fn skip(&self) -> Option<&Skip> {
        if self.verdict().is_fault() { None } else { self.own.skip().or(self.host.skip()) }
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
