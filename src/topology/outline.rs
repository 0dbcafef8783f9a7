//! The part of the graph worth showing, as a tree. The picture and the terminal tree share it.

use std::collections::BTreeMap;

use petgraph::graph::NodeIndex;
use petgraph::visit::EdgeRef;

use super::{Edge, Hop, Node, Topology};
use crate::snapshot::{BusId, Device, DeviceKind};

/// A node, and what is shown below it.
pub(crate) struct Branch {
    pub(crate) node: Node,
    /// The link above it; where switches were folded away, the narrowest of their links.
    pub(crate) hop: Option<Hop>,
    /// The switches above it that were folded away, as each leads to nothing else that is shown.
    pub(crate) via: Vec<BusId>,
    pub(crate) below: Vec<Branch>,
}

pub(crate) struct Outline<'a> {
    pub(crate) topology: &'a Topology<'a>,
    /// NUMA nodes, and host bridges that belong to none.
    pub(crate) tops: Vec<Branch>,
    devices: BTreeMap<BusId, Vec<&'a Device>>,
    all: bool,
}

impl<'a> Outline<'a> {
    /// Unless `all` is set, it shows only the branches that lead to a GPU or an RDMA NIC.
    pub(crate) fn new(topology: &'a Topology<'a>, all: bool) -> Self {
        let mut devices: BTreeMap<BusId, Vec<&Device>> = BTreeMap::new();
        for (id, device) in topology.devices().iter().filter_map(|d| Some((d.bus_id?, d))) {
            devices.entry(id).or_default().push(device);
        }
        let mut outline = Self { topology, tops: Vec::new(), devices, all };
        outline.tops = outline.branches(topology.nodes[&Node::Interconnect]);
        outline
    }

    /// The GPU, NICs or disks that a node is.
    pub(crate) fn devices_at(&self, node: Node) -> &[&'a Device] {
        let Node::Endpoint(id) = node else { return &[] };
        self.devices.get(&id).map_or(&[], Vec::as_slice)
    }

    /// The GPUs that NVML lists and sysfs does not.
    pub(crate) fn unplaced(&self) -> impl Iterator<Item = &'a Device> {
        let topology = self.topology;
        topology.gpus().iter().filter(|gpu| topology.hops_above(gpu).next().is_none())
    }

    fn branches(&self, above: NodeIndex) -> Vec<Branch> {
        let graph = &self.topology.graph;
        let edges = graph.edges(above).filter(|edge| !matches!(edge.weight(), Edge::NvLink(_)));
        let mut edges: Vec<_> = edges.collect();
        edges.sort_by_key(|edge| match *edge.weight() {
            Edge::Pcie(hop) => (Some(hop.function), graph[edge.target()]),
            _ => (None, graph[edge.target()]),
        });
        let branch = |edge: petgraph::graph::EdgeReference<'_, Edge>| -> Option<Branch> {
            let (node, hop) = (graph[edge.target()], self.topology.hop(edge.id()));
            let below = self.branches(edge.target());
            let shown = self.all || !below.is_empty() || self.matters(node);
            shown.then(|| self.folded(Branch { node, hop, via: Vec::new(), below }))
        };
        edges.into_iter().filter_map(branch).collect()
    }

    fn matters(&self, node: Node) -> bool {
        let Node::Endpoint(id) = node else { return false };
        self.devices_at(node).iter().any(|device| device.kind != DeviceKind::Disk)
            || self.topology.snapshot.pci[&id].is_gpu()
    }

    /// Replaces a switch that has one branch by that branch.
    fn folded(&self, mut branch: Branch) -> Branch {
        match branch.node {
            Node::Switch(id) if !self.all && branch.below.len() == 1 => {
                let mut only = branch.below.remove(0);
                only.hop = Hop::narrowest(only.hop.into_iter().chain(branch.hop)).or(only.hop);
                only.via.insert(0, id);
                only
            }
            _ => branch,
        }
    }
}
