//! The PCIe route between two devices, and the labelling rule.

use itertools::Itertools;
use petgraph::graph::NodeIndex;
use petgraph::visit::EdgeRef;

use super::graph::EdgeAt;
use super::{Device, Edge, Hop, Node, Topology};
use crate::snapshot::{Acs, BusId, FunctionId, Label, Labels};

/// The route over PCIe from one device to another: up the tree to where the two meet, then down.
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
    ends: [NodeIndex; 2],
    /// The lowest node above both devices.
    turn: NodeIndex,
}

impl Topology<'_> {
    /// The PCIe route of a pair, whether or not it also has NVLink. There is none where the
    /// snapshot does not contain enough to label it.
    pub fn route(&self, a: &Device, b: &Device) -> Option<Route<'_>> {
        self.route_with_gaps(a, b).filter(|route| route.labels().certain().is_some())
    }

    /// The PCIe route of a pair, even if parts of it are unknown.
    pub(crate) fn route_with_gaps(&self, a: &Device, b: &Device) -> Option<Route<'_>> {
        if (a.kind, a.number) == (b.kind, b.number) || self.snapshot.origin.leaves_open(a.id, b.id)
        {
            return None;
        }
        let ends = [self.index_of(a.id)?, self.index_of(b.id)?];
        let above = |node: NodeIndex| Some(self.climb(node).next()?.source());
        // Start above the devices, so that two devices on one PCI function meet above that
        // function.
        let (mut a, mut b) = (above(ends[0])?, above(ends[1])?);
        while a != b {
            if self.graph[a].depth > self.graph[b].depth {
                a = above(a)?;
            } else {
                b = above(b)?;
            }
        }
        Some(Route { topology: self, ends, turn: a })
    }
}

impl<'a> Route<'a> {
    /// The PCIe label, which is never [`Label::NvLink`].
    pub fn label(&self) -> Label {
        self.labels().farthest
    }

    /// The labels that the pair may have. There are several only if part of the tree is unknown.
    pub(crate) fn labels(&self) -> Labels {
        match self.turn() {
            Node::Interconnect => self.above_host_bridges(Label::Sys),
            Node::Numa(_) => self.above_host_bridges(Label::Node),
            Node::HostBridge(_) if self.shared_port().is_none() => {
                let merged = self.topology.graph[self.turn].merged;
                Labels {
                    farthest: if merged { Label::Node } else { Label::Phb },
                    closest: Label::Phb,
                }
            }
            _ => {
                let shared = usize::from(self.shared_port().is_some());
                let near = |leg: usize| self.bridges_of(leg).count() - shared <= 1;
                if near(0) && near(1) { Label::Pix } else { Label::Pxb }.into()
            }
        }
    }

    /// The labels of a route that turns above the host bridges. If one side's position is unknown,
    /// it may really be inside the other side's subtree, so closer labels are possible too.
    fn above_host_bridges(&self, farthest: Label) -> Labels {
        if !self.entries().iter().any(|edge| matches!(edge, Some(Edge::Gap(_)))) {
            return farthest.into();
        }
        let at_best = |edge: EdgeAt<'_, '_>| match edge.weight() {
            Edge::Gap(Some(_)) => Label::Pix,
            _ if self.topology.graph[edge.target()].merged => Label::Phb,
            _ => Label::Node,
        };
        let closest = self.leg(0).chain(self.leg(1)).map(at_best).fold(farthest, Label::max);
        Labels { farthest, closest }
    }

    /// Every bridge that it passes, in order: root ports, and the ports of switches.
    pub fn bridges(&self) -> Vec<BusId> {
        let mut bridges = self.bridges_of(0).collect_vec();
        if let (Node::Switch(id), None) = (self.turn(), self.shared_port()) {
            bridges.push(id);
        }
        bridges.extend(self.bridges_of(1).collect_vec().into_iter().rev());
        bridges.into_iter().dedup().filter_map(FunctionId::address).collect()
    }

    /// The nominal GB/s of its narrowest link in one direction, if the links were read.
    pub fn gb_per_s(&self) -> Option<f64> {
        let edges = self.leg(0).chain(self.leg(1));
        Hop::narrowest(edges.filter_map(|edge| edge.weight().hop()))?.gb_per_s()
    }

    /// The lowest node above both devices.
    pub(crate) fn turn(&self) -> Node {
        self.topology.graph[self.turn].node
    }

    /// Its links, from the first device to the second.
    pub(crate) fn hops(&self) -> impl Iterator<Item = Hop<'a>> + use<'a> {
        self.steps().into_iter().filter_map(|(hop, _)| hop)
    }

    /// Each node from the first device to the second, with the link by which it is reached.
    pub(crate) fn steps(&self) -> Vec<(Option<Hop<'a>>, Node)> {
        let node = |index: NodeIndex| self.topology.graph[index].node;
        let up = self.leg(0).map(|edge| (edge.weight().hop(), node(edge.source())));
        let down = self.leg(1).map(|edge| (edge.weight().hop(), node(edge.target()))).collect_vec();
        [(None, node(self.ends[0]))].into_iter().chain(up).chain(down.into_iter().rev()).collect()
    }

    /// The links by which the two sides enter the switch or host bridge where the route turns. Only
    /// at these ports can ACS redirect peer traffic.
    pub(crate) fn turning_hops(&self) -> Vec<Hop<'a>> {
        if self.shared_port().is_some() {
            return Vec::new();
        }
        self.entries().into_iter().flatten().filter_map(Edge::hop).collect()
    }

    /// The ports of the turning hops at which ACS redirects the traffic up to the CPU.
    pub(crate) fn redirecting_ports(&self) -> Vec<(FunctionId, Acs)> {
        let ports = self.turning_hops().into_iter().filter_map(|hop| hop.port.zip(hop.acs().get()));
        ports.filter(|(_, acs)| acs.redirects()).collect()
    }

    /// The port that both devices are below, as the two functions of one card are.
    pub(crate) fn shared_port(&self) -> Option<FunctionId> {
        let [a, b] = self.entries().map(|edge| edge?.hop()?.port);
        if a == b { a } else { None }
    }

    /// The edges from one device up to the turn.
    fn leg(&self, leg: usize) -> impl Iterator<Item = EdgeAt<'a, 'a>> + use<'a> {
        let turn = self.turn;
        self.topology.climb(self.ends[leg]).take_while(move |edge| edge.target() != turn)
    }

    /// For each device, the edge by which its side reaches the turn.
    fn entries(&self) -> [Option<Edge<'a>>; 2] {
        [0, 1].map(|leg| self.leg(leg).last().map(|edge| *edge.weight()))
    }

    /// The bridges from one device up to the turn.
    fn bridges_of(&self, leg: usize) -> impl Iterator<Item = FunctionId> {
        let hops = self.leg(leg).filter_map(|edge| edge.weight().hop());
        // The first function is the device itself.
        hops.flat_map(|hop| [Some(hop.function), hop.port]).skip(1).flatten()
    }
}
