//! Adds the NVLink bundles, and counts the links of a pair.

use std::collections::BTreeMap;

use petgraph::graph::NodeIndex;
use petgraph::visit::EdgeRef;

use super::{Edge, Node, Topology};
use crate::snapshot::{Bundle, BusId, Device, NvmlGpu, Remote};

impl Topology<'_> {
    pub(super) fn add_nvlinks(&mut self) {
        let gpus = self.gpus().iter().filter_map(|gpu| Some((gpu.bus_id?, self.nvml(gpu)?)));
        let gpus: BTreeMap<BusId, &NvmlGpu> = gpus.collect();
        for (&id, gpu) in &gpus {
            let mut ends: BTreeMap<Node, u32> = BTreeMap::new();
            for bundle in gpu.active_nvlinks() {
                if self.leads_to_switch(bundle) {
                    let clique = gpu.fabric.get().filter(|f| f.is_ready()).map(|f| f.clique);
                    *ends.entry(Node::Fabric(clique)).or_default() += bundle.count();
                } else if let Some(peer) = bundle.address.filter(|&peer| peer > id)
                    && let Some(other) = gpus.get(&peer)
                {
                    // A link counts if it is up at both ends.
                    ends.insert(Node::Endpoint(peer), links_to(gpu, peer).min(links_to(other, id)));
                }
            }
            for (end, links) in ends.into_iter().filter(|&(_, links)| links > 0) {
                let (from, to) = (self.node(Node::Endpoint(id)), self.node(end));
                self.graph.add_edge(from, to, Edge::NvLink(links));
            }
        }
    }

    /// Where NVML does not say what the far end is, its address does. A VM hides the switches, and
    /// gives no address for them.
    pub(crate) fn leads_to_switch(&self, bundle: &Bundle) -> bool {
        let is_switch = |id: BusId| self.snapshot.pci.get(&id).is_some_and(|f| f.is_nvswitch());
        bundle.remote == Remote::Switch
            || bundle.remote == Remote::Unknown && bundle.address.is_none_or(is_switch)
    }

    /// How many NVLinks join two GPUs: directly, or else through the switches of one clique.
    pub(crate) fn nvlinks(&self, a: &Device, b: &Device) -> Option<u32> {
        let node = |gpu: &Device| {
            self.nodes.get(&Node::Endpoint(gpu.bus_id.filter(|_| gpu.is_gpu())?)).copied()
        };
        let (a, b) = (node(a)?, node(b)?);
        let direct = self.bundles(a).find(|&(end, _)| end == self.graph[b]);
        let direct = direct.or_else(|| self.bundles(b).find(|&(end, _)| end == self.graph[a]));
        if let Some((_, links)) = direct {
            return Some(links);
        }
        let ((ours, a_links), (theirs, b_links)) = (self.fabric(a)?, self.fabric(b)?);
        let joined = a != b && (ours == theirs || ours.is_none() || theirs.is_none());
        joined.then_some(a_links.min(b_links))
    }

    /// A GPU's clique, and its links to the switches.
    fn fabric(&self, gpu: NodeIndex) -> Option<(Option<u32>, u32)> {
        self.bundles(gpu).find_map(|(end, links)| match end {
            Node::Fabric(clique) => Some((clique, links)),
            _ => None,
        })
    }

    /// The bundles that start at a GPU: to the fabric, and to GPUs at higher addresses.
    fn bundles(&self, gpu: NodeIndex) -> impl Iterator<Item = (Node, u32)> {
        self.graph.edges(gpu).filter_map(|edge| match *edge.weight() {
            Edge::NvLink(links) => Some((self.graph[edge.target()], links)),
            _ => None,
        })
    }

    /// Every bundle, with its two ends.
    pub(crate) fn all_bundles(&self) -> impl Iterator<Item = (Node, Node, u32)> {
        self.graph.edge_references().filter_map(|edge| match *edge.weight() {
            Edge::NvLink(links) => {
                Some((self.graph[edge.source()], self.graph[edge.target()], links))
            }
            _ => None,
        })
    }
}

fn links_to(gpu: &NvmlGpu, peer: BusId) -> u32 {
    gpu.active_nvlinks().filter(|bundle| bundle.address == Some(peer)).map(Bundle::count).sum()
}
