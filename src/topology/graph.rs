//! The nodes and edges of the graph, and its PCIe tree, in which a switch and its ports are one node.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;

use itertools::Itertools;
use petgraph::Direction::Incoming;
use petgraph::graph::{EdgeIndex, EdgeReference, NodeIndex};
use petgraph::visit::EdgeRef;

use super::numa::Locality;
use super::{Device, Hop, Topology};
use crate::snapshot::{Fact, Function, FunctionId, Gpu, HostId, IdSet, Parent, UNNUMBERED_NODES};

/// Names a part of the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Node {
    /// What joins the NUMA nodes: the root of the PCIe tree.
    Interconnect,
    Numa(u32),
    HostBridge(HostId),
    /// A PCIe switch, named by its upstream port. Its downstream ports belong to the edges below
    /// it.
    Switch(FunctionId),
    /// A function at the end of a branch.
    Endpoint(FunctionId),
    /// The NVSwitches of one clique.
    Fabric(Option<u32>),
}

/// A part of the machine, with what is known of it.
#[derive(Debug)]
pub(crate) struct Part<'a> {
    pub(crate) node: Node,
    /// The number of edges between this part and the root of the tree.
    pub(super) depth: usize,
    /// The CPUs of a NUMA node or a host bridge.
    pub(crate) cpus: Option<IdSet>,
    /// Whether this node may represent several host bridges that the input does not distinguish.
    pub(crate) merged: bool,
    pub(crate) function: Option<&'a Function>,
    /// What the driver says of a GPU.
    pub(crate) gpu: Option<&'a Gpu>,
}

/// A connection. The edges of the PCIe tree point away from its root.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Edge<'a> {
    /// Inside or between CPUs.
    Cpu,
    Pcie(Hop<'a>),
    /// The lower end is somewhere below the upper end, but what is between them is unknown. The
    /// lower end is either a host bridge whose NUMA node is unknown, or a function whose parent is
    /// unknown. For a function, this holds its own link.
    Gap(Option<Hop<'a>>),
    /// The active links of the GPU at which it starts. The far end has its own edge back.
    NvLink(u32),
}

impl Node {
    /// The PCI function of an endpoint, or the upstream port of a switch.
    pub(crate) fn function(self) -> Option<FunctionId> {
        match self {
            Self::Switch(id) | Self::Endpoint(id) => Some(id),
            _ => None,
        }
    }
}

impl<'a> Edge<'a> {
    pub(crate) fn hop(self) -> Option<Hop<'a>> {
        match self {
            Self::Pcie(hop) | Self::Gap(Some(hop)) => Some(hop),
            _ => None,
        }
    }

    pub(super) fn is_in_tree(self) -> bool {
        !matches!(self, Self::NvLink(_))
    }
}

pub(super) type EdgeAt<'t, 'a> = EdgeReference<'t, Edge<'a>>;

impl<'a> Topology<'a> {
    pub(crate) fn part(&self, node: Node) -> Option<&Part<'a>> {
        Some(&self.graph[*self.nodes.get(&node)?])
    }

    /// The node of a function that is not a port.
    pub(super) fn index_of(&self, id: FunctionId) -> Option<NodeIndex> {
        self.nodes.get(&Node::Endpoint(id)).or_else(|| self.nodes.get(&Node::Switch(id))).copied()
    }

    /// The edges of the tree from a node up to the root.
    pub(super) fn climb(&self, from: NodeIndex) -> impl Iterator<Item = EdgeAt<'_, 'a>> + Clone {
        let above = |node: NodeIndex| {
            self.graph.edges_directed(node, Incoming).find(|edge| edge.weight().is_in_tree())
        };
        iter::successors(above(from), move |edge| above(edge.source()))
    }

    /// Finds a node, or adds it with nothing known of it.
    pub(super) fn node(&mut self, node: Node) -> NodeIndex {
        let blank = Part { node, depth: 0, cpus: None, merged: false, function: None, gpu: None };
        *self.nodes.entry(node).or_insert_with(|| self.graph.add_node(blank))
    }

    /// Adds a node to the tree.
    pub(super) fn hang(&mut self, above: NodeIndex, edge: Edge<'a>, node: Node) -> NodeIndex {
        let below = self.node(node);
        self.graph[below].depth = self.graph[above].depth + 1;
        self.graph.add_edge(above, below, edge);
        below
    }

    pub(super) fn add_pcie_tree(&mut self) {
        let snapshot = self.snapshot;
        let (mut children, mut orphans) = (Children::new(), Vec::new());
        for (&id, function) in &snapshot.pci {
            match function.parent.get() {
                Some(parent) => children.entry(parent).or_default().push(id),
                None => orphans.push(id),
            }
        }
        let root = self.node(Node::Interconnect);
        for (&id, bridge) in &snapshot.host_bridges {
            let (above, edge) = match self.numa.locality(bridge) {
                Locality::Node(node) => (self.numa_node(node), Edge::Cpu),
                // The bridge is attached to the root, so pairs that leave it are labelled SYS.
                Locality::Several => (root, Edge::Cpu),
                Locality::Unknown => (root, Edge::Gap(None)),
            };
            let host = self.hang(above, edge, Node::HostBridge(id));
            self.graph[host].cpus = self.numa.cpus_near(bridge);
            self.graph[host].merged = bridge.merged;
            self.add_bus(&children, Parent::Host(id), host);
        }
        for id in orphans {
            let node = snapshot.pci[&id].numa_node.get().or(self.numa.only_node());
            let above = node.map_or(root, |node| self.numa_node(node));
            self.add_function(&children, above, Edge::Gap(Some(self.hop(None, id))), id);
        }
    }

    fn numa_node(&mut self, id: u32) -> NodeIndex {
        if let Some(&known) = self.nodes.get(&Node::Numa(id)) {
            return known;
        }
        let node = self.hang(self.nodes[&Node::Interconnect], Edge::Cpu, Node::Numa(id));
        self.graph[node].cpus = self.numa.cpus_of(id).cloned();
        node
    }

    /// Adds the devices on the bus inside a host bridge or a switch.
    fn add_bus(&mut self, children: &Children, bus: Parent, node: NodeIndex) {
        for &id in children.get(&bus).into_iter().flatten() {
            let (port, functions) = match self.behind_port(children, id) {
                Some(functions) => (Some(id), functions),
                None => (None, std::slice::from_ref(&id)),
            };
            for &function in functions {
                self.add_function(children, node, Edge::Pcie(self.hop(port, function)), function);
            }
        }
    }

    fn add_function(
        &mut self,
        children: &Children,
        above: NodeIndex,
        edge: Edge<'a>,
        id: FunctionId,
    ) {
        let inside = Parent::Bridge(id);
        let node =
            if children.contains_key(&inside) { Node::Switch(id) } else { Node::Endpoint(id) };
        let below = self.hang(above, edge, node);
        self.graph[below].function = self.snapshot.pci.get(&id);
        self.add_bus(children, inside, below);
    }

    fn hop(&self, port: Option<FunctionId>, function: FunctionId) -> Hop<'a> {
        let pci = &self.snapshot.pci;
        Hop::new(
            port.map(|port| (port, &pci[&port])),
            (function, &pci[&function]),
            &self.snapshot.host,
        )
    }

    /// Marks the links that lead to a NIC and to no GPU. Only a GPU slows its links down when idle,
    /// so the current speed of these links is meaningful.
    pub(super) fn mark_steady_links(&mut self) {
        let above = |id: FunctionId| {
            self.index_of(id).into_iter().flat_map(|node| self.climb(node)).map(|edge| edge.id())
        };
        let idling: BTreeSet<EdgeIndex> = self.gpus_on_bus().flat_map(above).collect();
        let steady =
            self.nics().flat_map(|nic| above(nic.id)).filter(|edge| !idling.contains(edge));
        for edge in steady.collect_vec() {
            if let Edge::Pcie(hop) | Edge::Gap(Some(hop)) = &mut self.graph[edge] {
                hop.steady = true;
            }
        }
    }

    /// The functions at the far end of a port's link, if `id` is a port.
    ///
    /// A bridge's type is in `config`, which only root can read, so the shape of the tree decides.
    /// A link has one device at its end, so a bridge that has bridges in several slots below it is
    /// a switch and not a port.
    fn behind_port<'c>(&self, children: &'c Children, id: FunctionId) -> Option<&'c [FunctionId]> {
        let below = children.get(&Parent::Bridge(id))?;
        let bridges = below.iter().filter(|id| self.snapshot.pci[id].is_bridge());
        // A bridge without an address has a slot of its own.
        let mut slots = bridges.map(|id| id.address().map(|address| address.device).ok_or(id));
        slots.all_equal().then_some(below)
    }

    /// The links from the host bridge down to a function.
    pub(crate) fn hops_above(&self, id: FunctionId) -> Vec<Hop<'a>> {
        let edges = self.index_of(id).into_iter().flat_map(|node| self.climb(node));
        let mut hops = edges.filter_map(|edge| edge.weight().hop()).collect_vec();
        hops.reverse();
        hops
    }

    /// The parts above a device, from the nearest to the root.
    pub(crate) fn parts_above(&self, device: &Device) -> impl Iterator<Item = &Part<'a>> {
        let edges = self.index_of(device.id).into_iter().flat_map(|node| self.climb(node));
        edges.map(|edge| &self.graph[edge.source()])
    }

    /// Whether a device is in the tree at all. A driver can list a GPU that sysfs lacks.
    pub(crate) fn is_placed(&self, device: &Device) -> bool {
        self.parts_above(device).next().is_some()
    }

    pub(crate) fn host_bridge_of(&self, device: &Device) -> Option<&Part<'a>> {
        self.parts_above(device).find(|part| matches!(part.node, Node::HostBridge(_)))
    }

    /// The NUMA node that a device belongs to. It is absent if the device's host bridge does not
    /// belong to a single node. A machine without NUMA counts as node 0.
    pub(crate) fn numa_node_of(&self, device: &Device) -> Fact<u32> {
        let top = self.index_of(device.id).and_then(|node| self.climb(node).last());
        match top.map(|edge| (edge.weight(), self.graph[edge.target()].node)) {
            Some((_, Node::Numa(UNNUMBERED_NODES..))) => Fact::NotCollected,
            Some((_, Node::Numa(id))) => Fact::Known(id),
            Some((Edge::Cpu, _)) => Fact::Absent,
            _ => Fact::NotCollected,
        }
    }

    /// The nominal GB/s between a GPU and host memory, in one direction.
    pub(crate) fn host_gb_per_s(&self, gpu: &Device) -> Option<f64> {
        if self.bypasses_pcie(gpu) {
            return None;
        }
        Hop::narrowest(self.hops_above(gpu.id).into_iter())?.gb_per_s()
    }
}

type Children = BTreeMap<Parent, Vec<FunctionId>>;
