//! Adds the NVLink bundles, and finds the route of a pair over them.

use std::collections::BTreeMap;

use petgraph::Direction;
use petgraph::graph::NodeIndex;
use petgraph::visit::EdgeRef;

use super::{Device, Edge, Node, Topology};
use crate::snapshot::{Bundle, Remote};

/// The route over NVLink from one GPU to another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct NvLinkRoute {
    /// Through NVSwitch, rather than directly.
    pub(crate) switched: bool,
    /// How many links each GPU has up towards the other, or towards the switches.
    pub(crate) ends: [u32; 2],
}

impl NvLinkRoute {
    /// How many links the pair can use.
    pub(crate) fn links(self) -> u32 {
        self.ends[0].min(self.ends[1])
    }
}

impl Topology<'_> {
    pub(super) fn add_nvlinks(&mut self) {
        for from in self.graph.node_indices() {
            let Some(gpu) = self.graph[from].gpu else { continue };
            let clique = gpu.fabric.get().filter(|fabric| fabric.is_ready()).map(|f| f.clique);
            let mut ends: BTreeMap<Node, u32> = BTreeMap::new();
            for bundle in gpu.active_nvlinks() {
                let end = match bundle.address.map(Node::Endpoint) {
                    _ if self.leads_to_switch(bundle) => Node::Fabric(clique),
                    Some(peer) if self.part(peer).is_some_and(|part| part.gpu.is_some()) => peer,
                    _ => continue,
                };
                *ends.entry(end).or_default() += bundle.count();
            }
            ends.remove(&self.graph[from].node);
            for (end, links) in ends {
                let to = self.node(end);
                self.graph.add_edge(from, to, Edge::NvLink(links));
            }
        }
    }

    /// Whether a bundle leads to an NVSwitch. If NVML does not report the type of the far end, its
    /// address decides. No address also means a switch, because a VM hides the switches.
    fn leads_to_switch(&self, bundle: &Bundle) -> bool {
        bundle.remote == Remote::Switch
            || bundle.remote == Remote::Unknown
                && bundle.address.is_none_or(|id| self.pci(id).is_nvswitch())
    }

    /// The NVLinks that two GPUs can use: through the switches of one clique, or else directly.
    pub(crate) fn nvlink_route(&self, a: &Device, b: &Device) -> Option<NvLinkRoute> {
        self.wired(a, b).filter(|route| route.links() > 0)
    }

    /// The NVLink route of two GPUs, even if one end has no link up.
    pub(super) fn wired(&self, a: &Device, b: &Device) -> Option<NvLinkRoute> {
        if !a.is_gpu() || !b.is_gpu() || a.id == b.id {
            return None;
        }
        let (a, b) = (self.index_of(a.id)?, self.index_of(b.id)?);
        if let (Some((ours, from_a)), Some((theirs, from_b))) =
            (self.clique_and_links(a), self.clique_and_links(b))
            && (ours == theirs || ours.is_none() || theirs.is_none())
        {
            return Some(NvLinkRoute { switched: true, ends: [from_a, from_b] });
        }
        let ends = [self.links_between(a, b), self.links_between(b, a)];
        (ends != [0, 0]).then_some(NvLinkRoute { switched: false, ends })
    }

    /// Whether two GPUs both have links up whose far ends are unknown.
    pub(crate) fn may_be_linked(&self, a: &Device, b: &Device) -> bool {
        let has_unknown_ends = |device: &Device| {
            let mut bundles = self.gpu(device).into_iter().flat_map(|gpu| gpu.active_nvlinks());
            bundles.any(|bundle| bundle.remote == Remote::NotStated)
        };
        a.id != b.id && has_unknown_ends(a) && has_unknown_ends(b)
    }

    /// How many links a GPU has up, if that is known.
    pub(crate) fn nvlinks_up(&self, gpu: &Device) -> Option<u32> {
        self.gpu(gpu)?.nvlinks_up()
    }

    /// The rate of one of its links, in one direction.
    pub(crate) fn nvlink_mb_per_s(&self, gpu: &Device) -> Option<u32> {
        self.gpu(gpu)?.nvlink_mb_per_s.get()
    }

    /// How many links a GPU has up to the switches.
    pub(crate) fn switch_links(&self, gpu: &Device) -> u32 {
        self.index_of(gpu.id)
            .and_then(|gpu| self.clique_and_links(gpu))
            .map_or(0, |(_, links)| links)
    }

    /// How many links other GPUs have up directly towards a GPU.
    pub(crate) fn links_towards(&self, gpu: &Device) -> u32 {
        self.direct_links(gpu, Direction::Incoming).sum()
    }

    /// How many GPUs a GPU is linked to directly.
    pub(crate) fn direct_peers(&self, gpu: &Device) -> usize {
        self.direct_links(gpu, Direction::Outgoing).count()
    }

    fn direct_links(&self, gpu: &Device, direction: Direction) -> impl Iterator<Item = u32> {
        let edges = self
            .index_of(gpu.id)
            .into_iter()
            .flat_map(move |gpu| self.graph.edges_directed(gpu, direction));
        edges.filter_map(|edge| match (self.graph[edge.target()].node, edge.weight()) {
            (Node::Endpoint(_), &Edge::NvLink(links)) => Some(links),
            _ => None,
        })
    }

    /// A GPU's clique, and its links to the switches.
    fn clique_and_links(&self, gpu: NodeIndex) -> Option<(Option<u32>, u32)> {
        self.graph.edges(gpu).find_map(|edge| {
            match (self.graph[edge.target()].node, edge.weight()) {
                (Node::Fabric(clique), &Edge::NvLink(links)) => Some((clique, links)),
                _ => None,
            }
        })
    }

    fn links_between(&self, from: NodeIndex, to: NodeIndex) -> u32 {
        match self.graph.find_edge(from, to).map(|edge| self.graph[edge]) {
            Some(Edge::NvLink(links)) => links,
            _ => 0,
        }
    }

    /// Every bundle once, with its two ends and the links that are up at both.
    pub(crate) fn bundles(&self) -> impl Iterator<Item = (Node, Node, u32)> {
        self.graph.edge_references().filter_map(|edge| {
            let Edge::NvLink(links) = *edge.weight() else { return None };
            let (from, to) = (self.graph[edge.source()].node, self.graph[edge.target()].node);
            let usable = match to {
                Node::Fabric(_) => links,
                _ if from < to => links.min(self.links_between(edge.target(), edge.source())),
                _ => 0,
            };
            (usable > 0).then_some((from, to, usable))
        })
    }
}
