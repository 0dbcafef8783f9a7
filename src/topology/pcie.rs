//! Builds the PCIe tree, with each switch and its ports as one node.

use std::collections::BTreeMap;

use petgraph::graph::{EdgeIndex, NodeIndex};

use super::{Edge, Node, Topology};
use crate::snapshot::{BusId, Device, Link, LinkEnd, Parent, Remote, Snapshot};

/// One PCIe link.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Hop {
    /// The root port or downstream port at its upper end. A device right on a bus has none.
    pub(crate) port: Option<BusId>,
    /// The function at its lower end.
    pub(crate) function: BusId,
    upper: Option<LinkEnd>,
    lower: Option<LinkEnd>,
}

impl Hop {
    fn new(snapshot: &Snapshot, port: Option<BusId>, function: BusId) -> Self {
        let end = |id: BusId| snapshot.pci[&id].link.get();
        Self { port, function, upper: port.and_then(end), lower: end(function) }
    }

    /// The functions of one card share a link. This is the same for all of them.
    pub(crate) fn identity(self) -> BusId {
        self.port.unwrap_or(self.function)
    }

    /// The most that both ends can do, where both are known.
    pub(crate) fn capable(self) -> Option<Link> {
        let (upper, lower) = (self.upper?.max, self.lower?.max);
        let generation = upper.generation.min(lower.generation);
        Some(Link { generation, width: upper.width.min(lower.width) })
    }

    /// The link as it was while the live test kept it busy.
    pub(crate) fn loaded(self) -> Option<Link> {
        self.lower?.loaded
    }

    /// What it carries: the negotiated width at the lower top speed of its ends. The speed of the
    /// moment says little, since an idle link drops to Gen1.
    pub(crate) fn link(self) -> Option<Link> {
        let end = self.lower.or(self.upper)?;
        let top = self.capable().or(end.loaded).unwrap_or(end.max);
        Some(Link { generation: top.generation, width: end.loaded.unwrap_or(end.current).width })
    }

    pub(crate) fn gb_per_s(self) -> Option<f64> {
        self.link().map(Link::gb_per_s)
    }

    /// The hop that carries least; of equals, the first.
    pub(crate) fn narrowest(hops: impl Iterator<Item = Self>) -> Option<Self> {
        let rated = hops.filter_map(|hop| Some((hop.gb_per_s()?, hop)));
        rated.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, hop)| hop)
    }
}

type Children = BTreeMap<Parent, Vec<BusId>>;

impl Topology<'_> {
    pub(super) fn add_pcie_tree(&mut self) {
        let snapshot = self.snapshot;
        let mut children = Children::new();
        for (&id, function) in &snapshot.pci {
            children.entry(function.parent).or_default().push(id);
        }
        let root = self.node(Node::Interconnect);
        for &bus in snapshot.host_bridges.keys() {
            let mut descent = Vec::new();
            let mut above = root;
            // A host bridge that belongs to no one node hangs from the root, so its pairs are SYS.
            for node in
                snapshot.node_of(bus).map(Node::Numa).into_iter().chain([Node::HostBridge(bus)])
            {
                let below = self.node(node);
                descent.push(self.graph.update_edge(above, below, Edge::Cpu));
                above = below;
            }
            self.add_bus(&children, Parent::Host(bus), above, &mut descent);
        }
    }

    /// Adds what lies on the bus inside a host bridge or a switch.
    fn add_bus(
        &mut self,
        children: &Children,
        bus: Parent,
        node: NodeIndex,
        descent: &mut Vec<EdgeIndex>,
    ) {
        for &id in children.get(&bus).into_iter().flatten() {
            let (port, functions) = match self.behind_port(children, id) {
                Some(functions) => (Some(id), functions),
                None => (None, std::slice::from_ref(&id)),
            };
            for &function in functions {
                let inside = Parent::Bridge(function);
                let is_switch = children.contains_key(&inside);
                let below = self.node(if is_switch {
                    Node::Switch(function)
                } else {
                    Node::Endpoint(function)
                });
                let hop = Hop::new(self.snapshot, port, function);
                descent.push(self.graph.add_edge(node, below, Edge::Pcie(hop)));
                self.descents.insert(function, descent.clone());
                self.add_bus(children, inside, below, descent);
                descent.pop();
            }
        }
    }

    /// The functions at the far end of a port's link, if `id` is a port.
    ///
    /// A bridge's type is in `config`, which takes root, so the shape decides: a link has one
    /// device at its end, and a bridge with bridges in several slots below it is a switch.
    fn behind_port<'c>(&self, children: &'c Children, id: BusId) -> Option<&'c [BusId]> {
        let below = children.get(&Parent::Bridge(id))?;
        let bridges = below.iter().filter(|id| self.snapshot.pci[id].is_bridge());
        let mut slots = bridges.map(|id| id.device);
        let first = slots.next();
        slots.all(|slot| Some(slot) == first).then_some(below)
    }

    /// The links from the host bridge down to a device.
    pub(crate) fn hops_above(&self, device: &Device) -> impl Iterator<Item = Hop> {
        let descent = device.bus_id.and_then(|id| self.descents.get(&id));
        descent.into_iter().flatten().filter_map(|&edge| self.hop(edge))
    }

    pub(super) fn hop(&self, edge: EdgeIndex) -> Option<Hop> {
        if let Edge::Pcie(hop) = self.graph[edge] { Some(hop) } else { None }
    }

    /// Whether a GPU reaches the host over C2C or NVLink, as on Grace and POWER9, so that its PCIe
    /// link does not matter.
    pub(crate) fn bypasses_pcie(&self, gpu: &Device) -> bool {
        let function = gpu.bus_id.and_then(|id| self.snapshot.pci.get(&id));
        function.is_some_and(|function| function.is_grace_gpu())
            || self.nvml(gpu).is_some_and(|gpu| {
                gpu.numa_node.known().is_some()
                    || gpu.active_nvlinks().any(|bundle| bundle.remote == Remote::Cpu)
            })
    }

    /// The nominal GB/s between a GPU and host memory, in one direction.
    pub(crate) fn host_gb_per_s(&self, gpu: &Device) -> Option<f64> {
        Hop::narrowest(self.hops_above(gpu)).filter(|_| !self.bypasses_pcie(gpu))?.gb_per_s()
    }
}
