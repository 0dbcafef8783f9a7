//! The PCIe route between two devices, and the labelling rule.

use petgraph::graph::EdgeIndex;

use super::{Hop, Label, Node, Topology};
use crate::snapshot::{BusId, Device};

/// The way over PCIe from one device to another: up the tree to where the two meet, then down.
///
/// ```
/// use gpu_topo::{Label, Snapshot, Topology};
///
/// let snapshot = Snapshot::example("nvswitch")?;
/// let topology = Topology::new(&snapshot)?;
/// let route = topology.route(topology.device("GPU0")?, topology.device("mlx5_0")?).unwrap();
/// assert_eq!(route.label(), Label::Pix);
/// assert_eq!(route.bridges().len(), 3);
/// assert_eq!(route.gb_per_s().map(f64::round), Some(63.0));
/// # Ok::<(), gpu_topo::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Route<'a> {
    topology: &'a Topology<'a>,
    /// The lowest node above both devices.
    pub(crate) turn: Node,
    /// For each device, the edges from that node down to it.
    legs: [&'a [EdgeIndex]; 2],
}

impl Topology<'_> {
    /// The PCIe route of a pair, whether or not it also has NVLink.
    pub fn route(&self, a: &Device, b: &Device) -> Option<Route<'_>> {
        if (a.kind, a.number) == (b.kind, b.number) {
            return None;
        }
        let [a, b] = [self.descents.get(&a.bus_id?)?, self.descents.get(&b.bus_id?)?];
        let shared = a.iter().zip(b).take_while(|(a, b)| a == b).count();
        // Two names on one function still meet above it, not in it.
        let shared = shared.min(a.len() - 1).min(b.len() - 1);
        let (turn, _) = self.graph.edge_endpoints(a[shared])?;
        Some(Route { topology: self, turn: self.graph[turn], legs: [&a[shared..], &b[shared..]] })
    }
}

impl Route<'_> {
    /// The PCIe label, which is never [`Label::NvLink`].
    pub fn label(&self) -> Label {
        match self.turn {
            Node::Interconnect => return Label::Sys,
            Node::Numa(_) => return Label::Node,
            Node::HostBridge(_) if self.shared_port().is_none() => return Label::Phb,
            _ => {}
        }
        let shared = usize::from(self.shared_port().is_some());
        let near = |leg: usize| self.bridges_of(leg).count() - shared <= 1;
        if near(0) && near(1) { Label::Pix } else { Label::Pxb }
    }

    /// Every bridge that it passes, in order: root ports, and the ports of switches.
    pub fn bridges(&self) -> Vec<BusId> {
        let mut bridges: Vec<BusId> = self.bridges_of(0).collect();
        bridges.reverse();
        if let (Node::Switch(id), None) = (self.turn, self.shared_port()) {
            bridges.push(id);
        }
        bridges.extend(self.bridges_of(1));
        bridges.dedup();
        bridges
    }

    /// The nominal GB/s of its narrowest link in one direction, if the links were read.
    pub fn gb_per_s(&self) -> Option<f64> {
        Hop::narrowest(self.hops())?.gb_per_s()
    }

    pub(crate) fn hops(&self) -> impl Iterator<Item = Hop> {
        let [up, down] = self.legs;
        up.iter().rev().chain(down).filter_map(|&edge| self.topology.hop(edge))
    }

    /// Each node from the first device to the second, with the link by which it is reached.
    pub(crate) fn steps(&self) -> Vec<(Option<Hop>, Node)> {
        let graph = &self.topology.graph;
        let step = |edge: EdgeIndex, upwards: bool| -> Option<(Option<Hop>, Node)> {
            let (upper, lower) = graph.edge_endpoints(edge)?;
            Some((self.topology.hop(edge), graph[if upwards { upper } else { lower }]))
        };
        let [up, down] = self.legs;
        let start = up.last().and_then(|&edge| step(edge, false)).map(|(_, node)| (None, node));
        let up = up.iter().rev().filter_map(|&edge| step(edge, true));
        start
            .into_iter()
            .chain(up)
            .chain(down.iter().filter_map(|&edge| step(edge, false)))
            .collect()
    }

    /// The ports by which the two sides enter the switch or host bridge where the route turns.
    /// Only there can ACS send peer traffic another way.
    pub(crate) fn turning_ports(&self) -> impl Iterator<Item = BusId> {
        let turns = self.shared_port().is_none();
        self.entry_ports().into_iter().flatten().filter(move |_| turns)
    }

    /// The port below which both devices lie, such as the two functions of one card.
    pub(crate) fn shared_port(&self) -> Option<BusId> {
        let [a, b] = self.entry_ports();
        a.filter(|_| a == b)
    }

    fn entry_ports(&self) -> [Option<BusId>; 2] {
        self.legs.map(|leg| self.topology.hop(leg[0])?.port)
    }

    /// The bridges between the turn and one device, from the top.
    fn bridges_of(&self, leg: usize) -> impl Iterator<Item = BusId> {
        let edges = self.legs[leg];
        let hops =
            edges.iter().enumerate().filter_map(|(n, &edge)| Some((n, self.topology.hop(edge)?)));
        hops.flat_map(move |(n, hop)| [hop.port, (n + 1 < edges.len()).then_some(hop.function)])
            .flatten()
    }
}
