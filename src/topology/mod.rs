//! The machine as a graph. A label is a function of the route between two of its nodes.
//!
//! Only this module reads the snapshot's PCIe tree. Answers ask the graph about places and routes.

mod device;
mod facts;
mod floors;
mod graph;
mod health;
mod hop;
mod jobs;
mod numa;
mod nvlink;
mod outline;
mod product;
mod rdma;
mod results;
mod route;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use device::{Device, DeviceKind};
pub(crate) use floors::Floors;
pub(crate) use graph::{Edge, Node, Part};
pub(crate) use health::Repair;
pub(crate) use hop::Hop;
pub(crate) use jobs::{Occupancy, cause_of_hangs};
pub(crate) use numa::Affinity;
use numa::Numa;
pub(crate) use outline::{Branch, Outline};
use petgraph::graph::{DiGraph, NodeIndex};
pub(crate) use product::{Attach, Product};
pub(crate) use rdma::RdmaSupport;
pub use route::Route;

use crate::Error;
use crate::snapshot::{Function, FunctionId, Gpu, Nic, Record, Snapshot};
use crate::snapshot::{Label, Labels};

/// The graph of a [`Snapshot`]: NUMA nodes, host bridges, switches and devices.
#[derive(Debug)]
pub struct Topology<'a> {
    pub(crate) snapshot: &'a Snapshot,
    graph: DiGraph<Part<'a>, Edge<'a>>,
    nodes: BTreeMap<Node, NodeIndex>,
    numa: Numa<'a>,
    devices: Vec<Device>,
    /// What is known of each NIC, by its number.
    nic_facts: BTreeMap<usize, &'a Nic>,
    /// The row of each function in a pasted matrix.
    pasted_rows: BTreeMap<FunctionId, usize>,
    /// The results, sorted for looking up.
    records: Vec<&'a Record>,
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
        let rows = snapshot.paste.known().into_iter().flat_map(|paste| &paste.matrix.rows);
        let mut topology = Self {
            pasted_rows: rows
                .zip(0..)
                .filter_map(|(row, index)| Some((row.function?, index)))
                .collect(),
            snapshot,
            graph: DiGraph::new(),
            nodes: BTreeMap::new(),
            numa: Numa::new(snapshot),
            devices: Vec::new(),
            nic_facts: BTreeMap::new(),
            records: snapshot.results.iter().collect(),
        };
        topology.records.sort_by_key(|one| (one.from, one.to, one.mechanism, one.program));
        topology.add_pcie_tree();
        for (device, gpu) in device::gpus(snapshot) {
            let known = topology.index_of(device.id);
            let node = known.unwrap_or_else(|| topology.node(Node::Endpoint(device.id)));
            topology.graph[node].gpu = gpu;
            topology.devices.push(device);
        }
        for (device, nic) in device::nics(snapshot) {
            topology.nic_facts.insert(device.number, nic);
            topology.devices.push(device);
        }
        topology.devices.extend(device::disks(snapshot));
        topology.mark_steady_links();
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
    /// There is no label for a device and itself, for a device that is not in sysfs, for two GPUs
    /// if NVML could not read the links of one of them, or if the snapshot leaves several labels
    /// possible.
    pub fn label(&self, a: &Device, b: &Device) -> Option<Label> {
        self.labels(a, b)?.certain()
    }

    /// The labels that a pair may have.
    pub(crate) fn labels(&self, a: &Device, b: &Device) -> Option<Labels> {
        let unread = |gpu: &Device| self.gpu(gpu).is_some_and(links_are_unreadable);
        if a.is_gpu() && b.is_gpu() && (unread(a) || unread(b)) && self.knows_nvlink() {
            return None;
        }
        match self.nvlink_route(a, b) {
            Some(route) => Some(Label::NvLink(route.links()).into()),
            None if self.may_be_linked(a, b) => None,
            None => self.pcie_labels(a, b),
        }
    }

    /// The label as `nvidia-smi` prints it in the row of `a`. It counts the NVLinks that are up on
    /// `a`, regardless of how many are up on `b`.
    pub(crate) fn label_of_row(&self, a: &Device, b: &Device) -> Option<Label> {
        let label = self.label(a, b);
        match self.wired(a, b) {
            Some(route) if label.is_some() && route.ends[0] > 0 => {
                Some(Label::NvLink(route.ends[0]))
            }
            _ => label,
        }
    }

    pub(crate) fn pcie_label(&self, a: &Device, b: &Device) -> Option<Label> {
        self.pcie_labels(a, b)?.certain()
    }

    /// The possible PCIe labels of a pair. If the tree allows several, and a pasted matrix shows
    /// one of them, that one is used.
    pub(crate) fn pcie_labels(&self, a: &Device, b: &Device) -> Option<Labels> {
        let possible = self.route_with_gaps(a, b)?.labels();
        let pasted = || {
            let (row, column) = (self.pasted_rows.get(&a.id)?, self.pasted_rows.get(&b.id)?);
            self.snapshot.paste.known()?.matrix.pcie_label(*row, *column)
        };
        match pasted() {
            Some(cell) if (possible.farthest..=possible.closest).contains(&cell) => {
                Some(cell.into())
            }
            _ => Some(possible),
        }
    }

    /// Whether the GPUs' NVLinks were read. If not, a pair with a PCIe label may have NVLink too.
    pub fn knows_nvlink(&self) -> bool {
        let asked = |gpu: &Gpu| !gpu.nvlinks.is_not_collected() || links_are_unreadable(gpu);
        self.snapshot.gpus.known().is_some_and(|gpus| gpus.iter().all(asked))
    }

    pub(crate) fn nics(&self) -> impl Iterator<Item = &Device> {
        self.devices.iter().filter(|device| device.kind == DeviceKind::Nic)
    }

    /// What the driver says of a GPU.
    pub(crate) fn gpu(&self, device: &Device) -> Option<&'a Gpu> {
        if !device.is_gpu() {
            return None;
        }
        self.graph[self.index_of(device.id)?].gpu
    }

    /// What is known of an RDMA device.
    pub(crate) fn nic(&self, device: &Device) -> Option<&'a Nic> {
        if device.kind == DeviceKind::Nic {
            self.nic_facts.get(&device.number).copied()
        } else {
            None
        }
    }

    /// What the tree says of a function that is not a port.
    pub(crate) fn function(&self, id: FunctionId) -> Option<&'a Function> {
        self.graph[self.index_of(id)?].function
    }

    /// The nominal GB/s of a pair in one direction: over NVLink, or else the narrowest PCIe link.
    pub(crate) fn gb_per_s(&self, a: &Device, b: &Device) -> Option<f64> {
        let Some(route) = self.nvlink_route(a, b) else {
            // GPUs that reach the host over NVLink or C2C reach each other that way too.
            let is_on_pcie = !(self.bypasses_pcie(a) && self.bypasses_pcie(b));
            return self.route_with_gaps(a, b).filter(|_| is_on_pcie)?.gb_per_s();
        };
        let speed = |gpu: &Device| self.nvlink_mb_per_s(gpu);
        Some(f64::from(route.links()) * f64::from(speed(a).min(speed(b))?) / 1e3)
    }
}

fn links_are_unreadable(gpu: &Gpu) -> bool {
    !gpu.nvlinks.is_settled() && gpu.errors().next().is_some()
}
