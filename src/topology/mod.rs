//! The machine as a graph. A label is a function of the route between two of its nodes.

mod affinity;
mod label;
mod nvlink;
#[cfg(feature = "cli")]
mod outline;
mod pcie;
mod route;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use label::Label;
#[cfg(feature = "cli")]
pub(crate) use outline::{Branch, Outline};
pub(crate) use pcie::Hop;
use petgraph::graph::{DiGraph, EdgeIndex, NodeIndex};
pub use route::Route;

use crate::Error;
use crate::snapshot::{BusId, Device, Fact, NvmlGpu, RootBus, Snapshot};

/// A part of the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Node {
    /// What joins the NUMA nodes: the root of the PCIe tree.
    Interconnect,
    Numa(u32),
    HostBridge(RootBus),
    /// Named by its upstream port. Its downstream ports belong to the edges below it.
    Switch(BusId),
    /// A function at the end of a branch.
    Endpoint(BusId),
    /// The NVSwitches of one clique.
    Fabric(Option<u32>),
}

/// A connection. Those of the PCIe tree point away from its root.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Edge {
    /// Inside or between CPUs.
    Cpu,
    Pcie(Hop),
    /// A bundle of this many links.
    NvLink(u32),
}

/// The graph of a [`Snapshot`]: NUMA nodes, host bridges, switches and devices.
#[derive(Debug)]
pub struct Topology<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) graph: DiGraph<Node, Edge>,
    nodes: BTreeMap<Node, NodeIndex>,
    devices: Vec<Device>,
    /// For each function with a node, the edges from the root down to it.
    descents: BTreeMap<BusId, Vec<EdgeIndex>>,
}

impl<'a> Topology<'a> {
    /// Builds the graph. It fails with [`Error::NoGpu`] if the machine has no NVIDIA GPU.
    pub fn new(snapshot: &'a Snapshot) -> Result<Self, Error> {
        snapshot.validate()?;
        let topology = Self::of_any(snapshot);
        if topology.gpus().is_empty() { Err(Error::NoGpu) } else { Ok(topology) }
    }

    /// The graph of a snapshot that has been validated, with or without GPUs.
    pub(crate) fn of_any(snapshot: &'a Snapshot) -> Self {
        let mut topology = Self {
            snapshot,
            graph: DiGraph::new(),
            nodes: BTreeMap::new(),
            devices: snapshot.devices(),
            descents: BTreeMap::new(),
        };
        topology.add_pcie_tree();
        topology.add_nvlinks();
        topology
    }

    /// The GPUs, then the NICs, then the disks.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// The GPUs, numbered as `nvidia-smi` numbers them.
    pub fn gpus(&self) -> &[Device] {
        &self.devices[..self.devices.partition_point(Device::is_gpu)]
    }

    /// Finds a device by `GPUn`, `NICn`, index, bus id, UUID or RDMA name, in any letter case.
    pub fn device(&self, name: &str) -> Result<&Device, Error> {
        Device::find(&self.devices, name)
    }

    /// The label of a pair. Without NVML that is its PCIe label: see
    /// [`knows_nvlink`](Self::knows_nvlink).
    ///
    /// There is none for a device and itself, for one that sysfs lacks, or between GPUs of which
    /// one did not tell NVML its links.
    pub fn label(&self, a: &Device, b: &Device) -> Option<Label> {
        let silent = |gpu: &Device| self.nvml(gpu).is_some_and(hides_its_links);
        if a.is_gpu() && b.is_gpu() && (silent(a) || silent(b)) {
            return None;
        }
        self.nvlinks(a, b).map(Label::NvLink).or_else(|| self.pcie_label(a, b))
    }

    pub(crate) fn pcie_label(&self, a: &Device, b: &Device) -> Option<Label> {
        self.route(a, b).map(|route| route.label())
    }

    /// Whether NVML was read. If not, a pair with a PCIe label may have NVLink too.
    pub fn knows_nvlink(&self) -> bool {
        matches!(self.snapshot.nvml, Fact::Known(_))
    }

    pub(crate) fn nics(&self) -> impl Iterator<Item = &Device> {
        self.devices.iter().filter(|device| device.kind == crate::DeviceKind::Nic)
    }

    pub(crate) fn nvml(&self, gpu: &Device) -> Option<&'a NvmlGpu> {
        self.snapshot.nvml_of(gpu)
    }

    /// The nominal GB/s of a pair in one direction: over NVLink, or else the narrowest PCIe link.
    pub(crate) fn gb_per_s(&self, a: &Device, b: &Device) -> Option<f64> {
        let Some(links) = self.nvlinks(a, b) else { return self.route(a, b)?.gb_per_s() };
        let speed = |gpu: &Device| self.nvml(gpu)?.nvlink_mb_per_s.get();
        Some(f64::from(links) * f64::from(speed(a).min(speed(b))?) / 1e3)
    }

    fn node(&mut self, node: Node) -> NodeIndex {
        *self.nodes.entry(node).or_insert_with(|| self.graph.add_node(node))
    }
}

fn hides_its_links(gpu: &NvmlGpu) -> bool {
    gpu.nvlinks_up().is_none() && gpu.obstacles().next().is_some()
}
