//! Where NCCL thinks that a device is. NCCL's tree is coarser than ours: it has switches and NUMA
//! nodes, but no root ports or host bridges.

use itertools::Itertools;

use super::{PathType, PathTypes, rates};
use crate::snapshot::{BROADCOM, Fact, FunctionId, Hex, IdSet};
use crate::topology::{Device, Hop, Node, Topology};

/// The place of a GPU or a NIC.
#[derive(Clone, Debug)]
pub(super) struct Place {
    /// The NUMA node. It is absent where sysfs says -1, which NCCL treats as a separate node.
    pub(super) node: Fact<u32>,
    /// The CPUs of that node. They identify the node in a pasted matrix that has no node numbers.
    cpus: Option<IdSet>,
    /// The switches above it, from the top.
    switches: Vec<Switch>,
    /// The GB/s of its own link.
    link: Option<f64>,
    /// Whether the source shows every bridge between the device and its NUMA node.
    pub(super) is_whole: bool,
}

#[derive(Clone, Debug)]
struct Switch {
    id: FunctionId,
    /// The GB/s of the link above it.
    link: Option<f64>,
    /// Whether NCCL may count it as part of the switch above. The known facts do not decide that.
    may_be_fused: bool,
}

impl Place {
    pub(super) fn of(topology: &Topology<'_>, device: &Device) -> Option<Self> {
        let device = &as_listed(topology, device);
        let hops = topology.hops_above(device.id);
        let mut elements = elements(topology, &hops);
        let (_, link) = elements.pop()?;
        let top = elements.first().map_or(device.id, |&(id, _)| id);
        let node = match &topology.pci(top).numa_node {
            own if own.is_settled() => own.clone(),
            _ => topology.numa_node_of(device).or_else(|| Fact::NotCollected),
        };
        let is_whole = topology.host_bridge_of(device).is_some();
        let numa = topology.parts_above(device).find(|part| matches!(part.node, Node::Numa(_)));
        let cpus = numa.and_then(|part| part.cpus.clone());
        Some(Self { node, cpus, switches: fused(topology, elements), link, is_whole })
    }

    /// The type of the path to another device, if the two share a switch.
    pub(super) fn through_switches(&self, other: &Self) -> Option<PathTypes> {
        let shared = self.shared_switches(other);
        if shared == 0 {
            return None;
        }
        let mut below = self.switches[shared..].iter().chain(&other.switches[shared..]).peekable();
        let farthest = if below.peek().is_none() { PathType::Pix } else { PathType::Pxb };
        let may_be_one = below.all(|switch| switch.may_be_fused);
        Some(PathTypes { closest: if may_be_one { PathType::Pix } else { farthest }, farthest })
    }

    /// Whether it is in the same NUMA node as another device.
    pub(super) fn shares_node(&self, other: &Self) -> Option<bool> {
        if self.node.is_settled() && other.node.is_settled() {
            return Some(self.node == other.node);
        }
        Some(self.cpus.as_ref()? == other.cpus.as_ref()?)
    }

    pub(super) fn is_on_root_port(&self) -> bool {
        self.is_whole && self.switches.is_empty()
    }

    pub(super) fn shared_switches(&self, other: &Self) -> usize {
        self.switches.iter().zip(&other.switches).take_while(|(a, b)| a.id == b.id).count()
    }

    /// The GB/s of its narrowest link, leaving out those above the first `switches` switches.
    pub(super) fn rate_below(&self, switches: usize) -> f64 {
        let links = self.links().skip(switches);
        links.map(|link| link.unwrap_or(rates::ASSUMED_PCIE)).fold(f64::INFINITY, f64::min)
    }

    pub(super) fn knows_rates(&self) -> bool {
        self.is_whole && self.links().all(|link| link.is_some())
    }

    fn links(&self) -> impl Iterator<Item = Option<f64>> {
        self.switches.iter().map(|switch| switch.link).chain([self.link])
    }
}

/// NCCL looks up every function of a NIC under the address of the card's first function, so a
/// topology file only needs to list that one.
fn as_listed(topology: &Topology<'_>, device: &Device) -> Device {
    if device.is_gpu() || topology.is_placed(device) {
        return device.clone();
    }
    let card = |id: FunctionId| id.address().map(|address| (address.bus, address.device));
    let mut ids = topology.functions().map(|(id, _)| id);
    let first = ids.find(|&id| card(id).is_some() && card(id) == card(device.id));
    Device { id: first.unwrap_or(device.id), ..device.clone() }
}

/// The functions that NCCL keeps of the chain above a device, from the top, each with the GB/s of
/// its link. Going up from the device, NCCL treats every second function as a switch, whatever it
/// really is.
fn elements(topology: &Topology<'_>, hops: &[Hop<'_>]) -> Vec<(FunctionId, Option<f64>)> {
    let chain = hops.iter().flat_map(|hop| [hop.port, Some(hop.function)]).flatten().collect_vec();
    let element = |ends: &[FunctionId]| -> Option<(FunctionId, Option<f64>)> {
        let (&id, above) = ends.split_last()?;
        let above = above.first().and_then(|&above| topology.snapshot.pci.get(&above));
        Some((id, rates::of_pcie(topology.snapshot.pci.get(&id)?, above)))
    };
    chain.rchunks(2).rev().filter_map(element).collect()
}

/// A Broadcom PEX switch appears as two levels of switches, which NCCL merges into one.
fn fused(topology: &Topology<'_>, elements: Vec<(FunctionId, Option<f64>)>) -> Vec<Switch> {
    let mut switches = Vec::new();
    let mut above = None;
    for (id, link) in elements {
        let is_fused = above.map_or(Some(false), |above| are_one_switch(topology, above, id));
        if is_fused == Some(true) {
            above = None;
        } else {
            switches.push(Switch { id, link, may_be_fused: is_fused.is_none() });
            above = Some(id);
        }
    }
    switches
}

/// For PEX 88000 and 89000: the device id, and the first digit of the subsystem's device id on the
/// upper level and on the lower.
const TWO_LEVEL_SWITCHES: [(Hex, [u32; 2]); 2] =
    [(Hex(0xc010), [0xa, 0xa]), (Hex(0xc030), [0x0, 0x1])];

fn are_one_switch(topology: &Topology<'_>, upper: FunctionId, lower: FunctionId) -> Option<bool> {
    let tests = |id: FunctionId, device: Hex, digit: u32| -> [Option<bool>; 3] {
        let (function, subsystem) = (topology.snapshot.pci.get(&id), subsystem(topology, id));
        [
            function.and_then(|function| function.vendor.get()).map(|own| own == BROADCOM),
            function.and_then(|function| function.device.get()).map(|own| own == device),
            subsystem.map(|(vendor, Hex(own))| vendor == BROADCOM && own >> 12 == digit),
        ]
    };
    let mut answer = Some(false);
    for (device, [above, below]) in TWO_LEVEL_SWITCHES {
        let outcomes = [tests(upper, device, above), tests(lower, device, below)].concat();
        if !outcomes.contains(&Some(false)) {
            answer = outcomes.iter().all(Option::is_some).then_some(true);
        }
    }
    answer
}

/// The subsystem ids of a Broadcom bridge. If sysfs was read and has none, NCCL uses 0.
fn subsystem(topology: &Topology<'_>, id: FunctionId) -> Option<(Hex, Hex)> {
    let was_read = topology.snapshot.origin.has_sysfs();
    topology.snapshot.pci.get(&id)?.subsystem.or(was_read.then_some((Hex(0), Hex(0))))
}
