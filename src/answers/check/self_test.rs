//! Each GPU's self-test: what the live test found with no other GPU involved.

use std::sync::Arc;

use super::{Results, Verdict};
use crate::snapshot::{Health, Memory, Skip};
use crate::topology::{Device, Topology};

/// One GPU's self-test, on its own memory and on host memory. It is the control experiment for the
/// tests of pairs.
#[derive(Clone, Debug)]
pub(crate) struct SelfTest {
    pub(crate) gpu: Arc<Device>,
    pub(crate) ordinal: Option<u32>,
    pub(crate) serial: Option<String>,
    pub(crate) health: Health,
    pub(crate) own: Results,
    pub(crate) host: Results,
    /// The NUMA node on which that host memory was allocated.
    pub(crate) host_node: Option<u32>,
    /// What the route to the host allows, in GB/s.
    pub(crate) nominal: Option<f64>,
    /// How much the error counters on that route rose in a soak test, if any could be read.
    pub(crate) link_errors: Option<u64>,
}

impl SelfTest {
    pub(super) fn new(topology: &Topology<'_>, gpu: &Arc<Device>) -> Self {
        Self {
            gpu: Arc::clone(gpu),
            ordinal: topology.cuda_ordinal(gpu),
            serial: topology.state(gpu).serial.known().cloned(),
            health: topology.state(gpu).health.clone(),
            own: Results::new(topology, gpu, Memory::Gpu(gpu.id)),
            host: Results::new(topology, gpu, Memory::Host),
            host_node: topology
                .snapshot
                .live
                .known()
                .and_then(|live| live.host_nodes.get(&gpu.id).copied()),
            nominal: topology.host_gb_per_s(gpu),
            link_errors: topology.link_errors(gpu, None),
        }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        self.own.verdict().max(self.host.verdict())
    }

    /// Why the self-test was not run, or did not finish.
    pub(crate) fn skip(&self) -> Option<&Skip> {
        if self.verdict().is_fault() { None } else { self.own.skip().or(self.host.skip()) }
    }
}
