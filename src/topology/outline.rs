//! The part of the graph worth showing, as a tree. The picture and the terminal tree share it.

use std::collections::BTreeMap;

use itertools::Itertools;
use petgraph::graph::NodeIndex;
use petgraph::visit::EdgeRef;

use super::{Device, DeviceKind, Edge, Hop, Node, Topology};
use crate::snapshot::FunctionId;

/// A node, and what is shown below it.
pub(crate) struct Branch<'a> {
    pub(crate) node: Node,
    /// The link above it. If switches are hidden in `via`, this is the narrowest of their links.
    pub(crate) hop: Option<Hop<'a>>,
    /// The identity of each link between it and the branch above, from the top.
    pub(crate) links: Vec<FunctionId>,
    /// The switches above it that are not drawn, because they lead to nothing else that is shown.
    pub(crate) via: Vec<FunctionId>,
    /// Whether the parts between this branch and the one above are unknown.
    pub(crate) after_gap: bool,
    pub(crate) below: Vec<Branch<'a>>,
}

pub(crate) struct Outline<'a> {
    pub(crate) topology: &'a Topology<'a>,
    /// NUMA nodes, and host bridges that belong to none.
    pub(crate) tops: Vec<Branch<'a>>,
    devices: BTreeMap<FunctionId, Vec<&'a Device>>,
    all: bool,
}

impl<'a> Outline<'a> {
    /// Unless `all` is set, it shows only the branches that lead to a GPU or an RDMA NIC.
    pub(crate) fn new(topology: &'a Topology<'a>, all: bool) -> Self {
        let mut devices: BTreeMap<FunctionId, Vec<&Device>> = BTreeMap::new();
        for device in topology.devices() {
            devices.entry(device.id).or_default().push(device);
        }
        let mut outline = Self { topology, tops: Vec::new(), devices, all };
        outline.tops = outline.branches(topology.nodes[&Node::Interconnect]);
        outline
    }

    /// The GPU, NICs or disks at a node.
    pub(crate) fn devices_at(&self, node: Node) -> &[&'a Device] {
        let Node::Endpoint(id) = node else { return &[] };
        self.devices.get(&id).map_or(&[], Vec::as_slice)
    }

    /// The GPUs that NVML lists and sysfs does not.
    pub(crate) fn unplaced(&self) -> impl Iterator<Item = &'a Device> {
        let topology = self.topology;
        topology.gpus().iter().filter(|gpu| !topology.is_placed(gpu))
    }

    fn branches(&self, above: NodeIndex) -> Vec<Branch<'a>> {
        let graph = &self.topology.graph;
        let edges = graph.edges(above).filter(|edge| edge.weight().is_in_tree());
        let edges = edges.sorted_by_key(|edge| {
            (edge.weight().hop().map(|hop| hop.function), graph[edge.target()].node)
        });
        let mut branches = Vec::new();
        for edge in edges {
            let (part, below) = (&graph[edge.target()], self.branches(edge.target()));
            let matters = part.function.is_some_and(|function| function.is_gpu())
                || self.devices_at(part.node).iter().any(|device| device.kind != DeviceKind::Disk);
            if self.all || matters || !below.is_empty() {
                let (hop, after_gap) = (edge.weight().hop(), matches!(edge.weight(), Edge::Gap(_)));
                let branch = Branch {
                    node: part.node,
                    hop,
                    links: Vec::from_iter(hop.map(Hop::identity)),
                    via: Vec::new(),
                    after_gap,
                    below,
                };
                branches.push(self.folded(branch));
            }
        }
        branches
    }

    /// Replaces a switch that has one branch by that branch.
    fn folded(&self, mut branch: Branch<'a>) -> Branch<'a> {
        match branch.node {
            Node::Switch(id) if !self.all && branch.below.len() == 1 => {
                let mut only = branch.below.remove(0);
                only.hop = Hop::narrowest(only.hop.into_iter().chain(branch.hop)).or(only.hop);
                only.via.insert(0, id);
                only.links.splice(..0, branch.links);
                only.after_gap = branch.after_gap;
                only
            }
            _ => branch,
        }
    }
}
