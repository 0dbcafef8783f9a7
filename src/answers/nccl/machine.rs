//! The machine as NCCL sees it: the type and the rate of the path between any two devices.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::place::Place;
use super::{PathType, PathTypes, Settings, rates};
use crate::snapshot::{FunctionId, Label, Variable};
use crate::topology::{Device, Topology};

pub(super) struct Machine<'a> {
    pub(super) topology: &'a Topology<'a>,
    places: BTreeMap<FunctionId, Place>,
}

/// A path, with NCCL's estimate of its GB/s.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Path {
    pub(super) types: PathTypes,
    pub(super) rate: f64,
}

impl<'a> Machine<'a> {
    /// If the topology `file` lists a device, its position there overrides the machine's.
    pub(super) fn new(topology: &'a Topology<'a>, file: Option<&Topology<'_>>) -> Self {
        let place = |device: &Device| -> Option<(FunctionId, Place)> {
            let listed = file.and_then(|file| Place::of(file, device));
            Some((device.id, listed.or_else(|| Place::of(topology, device))?))
        };
        let devices = topology.gpus().iter().chain(topology.nics());
        Self { topology, places: devices.filter_map(place).collect() }
    }

    /// The path between two GPUs, without a relay. There is none if the links or the address of one
    /// of them are unknown.
    pub(super) fn between_gpus(&self, a: &Device, b: &Device) -> Option<Path> {
        if let Some(links) = self.nvlinks(a, b) {
            let rate = f64::from(links) * rates::of_nvlink(self.topology.nvlink_mb_per_s(a));
            return Some(Path { types: PathType::Nvl.into(), rate });
        }
        self.topology.labels(a, b)?;
        self.over_pcie(a, b)
    }

    /// NCCL treats all NVSwitches as one switch, and ignores the GPUs' cliques.
    fn nvlinks(&self, a: &Device, b: &Device) -> Option<u32> {
        let to_switches = self.topology.switch_links(a).min(self.topology.switch_links(b));
        if to_switches > 0 {
            return Some(to_switches);
        }
        Some(self.topology.nvlink_route(a, b)?.links())
    }

    /// How many NVLinks join two GPUs with no switch between them.
    pub(super) fn direct_links(&self, a: &Device, b: &Device) -> u32 {
        let direct = self.topology.nvlink_route(a, b).filter(|route| !route.switched);
        direct.map_or(0, |route| route.links())
    }

    pub(super) fn over_pcie(&self, a: &Device, b: &Device) -> Option<Path> {
        let (here, there) = (self.places.get(&a.id)?, self.places.get(&b.id)?);
        if let Some(types) = here.through_switches(there) {
            let shared = here.shared_switches(there);
            let rate = here.rate_below(shared).min(there.rate_below(shared));
            return Some(Path { types, rate });
        }
        let mut path = self.through_host(a, b)?;
        let may_share_a_switch =
            || self.topology.pcie_labels(a, b).is_none_or(|labels| labels.closest.is_switched());
        if !(here.is_whole && there.is_whole) && may_share_a_switch() {
            path.types.closest = PathType::Pix;
        }
        Some(path)
    }

    /// The path through host memory.
    pub(super) fn through_host(&self, a: &Device, b: &Device) -> Option<Path> {
        let (here, there) = (self.places.get(&a.id)?, self.places.get(&b.id)?);
        let is_near =
            || self.topology.pcie_labels(a, b).is_some_and(|labels| labels.farthest >= Label::Node);
        // A NIC that a matrix labels `SYS` is on another NUMA node or on none, and NCCL treats both
        // alike. But driver 535 also prints `SYS` instead of `NODE`.
        let is_far_nic = !b.is_gpu()
            && !there.node.is_settled()
            && self.topology.pcie_label(a, b) == Some(Label::Sys);
        let mut shares_node = here.shares_node(there);
        if is_far_nic && shares_node != Some(false) {
            let is_sure = here.node.known().is_some() && self.topology.driver_branch() != Some(535);
            shares_node = is_sure.then_some(false);
        }
        let types = match shares_node {
            Some(true) => PathType::Phb.into(),
            Some(false) => PathType::Sys.into(),
            None if is_near() => PathType::Phb.into(),
            None => PathTypes { closest: PathType::Phb, farthest: PathType::Sys },
        };
        let to_host = |device: &Device, place: &Place| -> f64 {
            if self.topology.bypasses_pcie(device) { f64::INFINITY } else { place.rate_below(0) }
        };
        let mut rate = to_host(a, here).min(to_host(b, there));
        if types.farthest == PathType::Sys {
            rate = rate.min(self.interconnect().unwrap_or(rates::SLOWEST_INTERCONNECT));
        }
        Some(Path { types, rate })
    }

    /// NCCL routes a pair without peer access through the second GPU's NUMA node, and then
    /// classifies that path again. If the first GPU has NVLink to one of `neighbours` that sits
    /// directly on a root port of that node, the new path is `PHB`. So at the level `PHB`, a `SYS`
    /// pair can get peer access.
    pub(super) fn shortcut(
        &self,
        from: &Device,
        to: &Device,
        neighbours: &[&Device],
    ) -> Option<Path> {
        let (here, there) = (self.places.get(&from.id)?, self.places.get(&to.id)?);
        if here.shares_node(there) == Some(true) {
            return None;
        }
        let rate = |neighbour: &&Device| -> Option<f64> {
            let place = self.places.get(&neighbour.id)?;
            let nvlink = self.between_gpus(from, neighbour)?.rate;
            let is_on_node = place.is_on_root_port() && place.shares_node(there) == Some(true);
            is_on_node.then(|| nvlink.min(place.rate_below(0)).min(there.rate_below(0)))
        };
        let rate = neighbours.iter().filter_map(rate).reduce(f64::max)?;
        Some(Path { types: PathType::Phb.into(), rate })
    }

    /// The GPUs in `among` to which `gpu` has direct NVLinks.
    pub(super) fn neighbours<'d>(&self, gpu: &Device, among: &[&'d Device]) -> Vec<&'d Device> {
        among.iter().copied().filter(|other| self.direct_links(gpu, other) > 0).collect()
    }

    pub(super) fn is_grace(&self, gpu: &Device) -> bool {
        self.topology.snapshot.host.cpu.architecture.get()
            == Some(crate::snapshot::Architecture::Arm)
            && self.topology.bypasses_pcie(gpu)
    }

    fn interconnect(&self) -> Option<f64> {
        rates::of_interconnect(&self.topology.snapshot.host.cpu)
    }

    /// Whether all the rates that NCCL gives a device's paths are known, so that none is a guess.
    pub(super) fn knows_rates(&self, device: &Device) -> bool {
        self.interconnect().is_some() && self.places.get(&device.id).is_some_and(Place::knows_rates)
    }
}

/// For each GPU that shares a switch with a NIC, the GB/s of the fastest such path, if known.
pub(super) type NicRates = BTreeMap<FunctionId, Option<f64>>;

/// The rates that pairs of GPUs within the machine could get through their NICs.
pub(super) fn nic_rates(machine: &Machine<'_>, gpus: &[&Device], settings: &Settings) -> NicRates {
    let mut nic_rates = NicRates::new();
    if settings.is_on(Variable::NetDisableIntra) {
        return nic_rates;
    }
    let nics = usable_nics(machine.topology, settings);
    for gpu in gpus {
        for nic in &nics {
            let Some(path) = to_nic(machine, gpu, nic) else { continue };
            if path.types.closest > PathType::Pxb {
                continue;
            }
            let is_known = machine.knows_rates(gpu)
                && machine.knows_rates(nic)
                && port_rate(machine.topology, nic).is_some();
            let best = nic_rates.entry(gpu.id).or_insert(Some(0.0));
            *best = if is_known { best.map(|best| best.max(path.rate)) } else { None };
        }
    }
    nic_rates
}

/// The NICs that NCCL will consider.
pub(super) fn usable_nics<'a>(topology: &'a Topology<'_>, settings: &Settings) -> Vec<&'a Device> {
    let admitted = |nic: &Device| settings.admits_nic(nic.description().unwrap_or_default());
    topology.nics().filter(|nic| admitted(nic) && !topology.is_down(nic)).collect_vec()
}

/// The GB/s of a NIC's port.
pub(super) fn port_rate(topology: &Topology<'_>, nic: &Device) -> Option<f64> {
    Some(f64::from(topology.port(nic).known()?.gigabits?) / 8.0)
}

/// The path from a GPU to a NIC with no other GPU between them.
pub(super) fn to_nic(machine: &Machine<'_>, gpu: &Device, nic: &Device) -> Option<Path> {
    let mut path = machine.over_pcie(gpu, nic)?;
    if path.types == PathType::Phb.into() && machine.is_grace(gpu) {
        path.types = PathType::P2c.into();
    }
    path.rate = path.rate.min(port_rate(machine.topology, nic).unwrap_or(f64::INFINITY));
    Some(path)
}
