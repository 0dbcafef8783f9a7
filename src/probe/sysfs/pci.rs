//! Reads the PCI functions that a scope calls for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use sysfs_class::PciDevice;

use super::classes::{RdmaDevice, Slot};
use super::walk::{Location, Walk};
use super::{Sysfs, config};
use crate::probe::{Depth, Scope};
use crate::snapshot::{
    BROADCOM, BusId, Counter, Fact, Function, HostBridge, HostId, IdSet, Link, LinkEnd, NVIDIA,
    Nic, Parent, Snapshot,
};

type Places = BTreeMap<BusId, Location>;
type Functions = BTreeMap<BusId, Function>;

impl Sysfs {
    pub(super) fn add_pci_tree(&self, snapshot: &mut Snapshot, scope: &Scope) {
        let mut walk = Walk::new(self);
        let wanted = if scope.depth >= Depth::Links {
            walk.all()
        } else {
            self.nvidia_functions(&mut walk, scope)
        };
        let rdma = walk.members::<RdmaDevice>();
        snapshot.disks = if scope.disks { walk.disks() } else { Fact::NotCollected };
        let places = &walk.places;

        let disks = snapshot.disks.items().iter().filter_map(|disk| disk.function.address());
        let named: BTreeSet<BusId> = rdma.items().iter().map(|(id, ..)| *id).chain(disks).collect();
        let chains = with_ancestors(named.iter().chain(&wanted).copied(), places);
        let mut functions: Functions =
            chains.into_iter().map(|id| (id, Function::below(places[&id].parent))).collect();
        for id in wanted {
            functions.entry(id).and_modify(|function| self.identify(function, &places[&id]));
        }
        for &(id, ..) in rdma.items() {
            functions.entry(id).and_modify(|nic| {
                // For a NIC, the labels need only the vendor.
                if nic.vendor == Fact::NotCollected {
                    nic.vendor = self.object::<PciDevice>(&places[&id].path).vendor();
                }
                if nic.vendor.known().is_none() {
                    self.identify(nic, &places[&id]);
                }
            });
        }
        if scope.depth >= Depth::Links {
            self.add_details(&mut functions, named, places, scope.depth);
        }

        let slots = if scope.nic_details { self.slots() } else { BTreeMap::new() };
        let nic = |(id, name, path): (BusId, String, PathBuf)| {
            let mut nic = Nic::new(id.into(), Fact::Known(name));
            if scope.nic_details {
                let device = self.object::<RdmaDevice>(path);
                let slot = with_ancestors([id].into_iter(), places)
                    .iter()
                    .rev()
                    .find_map(|id| slots.get(id).cloned());
                (nic.port, nic.interface, nic.slot) =
                    (device.port(), device.interface(), slot.into());
            }
            nic
        };
        snapshot.nics = match rdma {
            // The folder exists only if the RDMA modules are loaded. Without them, the RDMA devices
            // of an RDMA-capable card are unknown.
            Fact::Absent if functions.values().any(Function::can_do_rdma) => Fact::NotCollected,
            rdma => rdma.map(|members| members.into_iter().map(nic).collect()),
        };
        snapshot.host_bridges = self.host_bridges(&functions, places);
        snapshot.pci = functions.into_iter().map(|(id, function)| (id.into(), function)).collect();
    }

    /// Finds NVIDIA's functions. The drivers' lists of bound devices avoid reading each of hundreds
    /// of functions.
    fn nvidia_functions(&self, walk: &mut Walk<'_>, scope: &Scope) -> Vec<BusId> {
        let mut bound = walk.bound_to("nvidia");
        if !bound.is_empty() {
            // An old NVML gives only the address at a link's far end, not that it is a switch.
            if scope.nvlinks {
                bound.extend(walk.bound_to("nvidia-nvswitch"));
            }
            return bound;
        }
        let mut all = walk.all();
        all.retain(|id| {
            self.object::<PciDevice>(&walk.places[id].path)
                .vendor()
                .get()
                .is_none_or(|vendor| vendor == NVIDIA)
        });
        all
    }

    fn identify(&self, function: &mut Function, place: &Location) {
        let folder = self.object::<PciDevice>(&place.path);
        function.vendor = folder.vendor();
        function.device = folder.required("device");
        function.class = folder.required("class");
        function.driver = folder.driver();
        function.numa_node = folder.numa_node();
        if function.vendor.get() == Some(BROADCOM) && function.is_bridge() {
            let [vendor, device] =
                ["subsystem_vendor", "subsystem_device"].map(|name| folder.optional(name));
            function.subsystem = vendor.get().zip(device.get());
        }
    }

    /// Reads attributes that may wake a device. So this is done only for GPUs, NICs, disks and the
    /// bridges above them.
    fn add_details(
        &self,
        functions: &mut Functions,
        mut ends: BTreeSet<BusId>,
        places: &Places,
        depth: Depth,
    ) {
        ends.extend(functions.iter().filter(|(_, function)| function.is_gpu()).map(|(id, _)| *id));
        let chains = with_ancestors(ends.iter().copied(), places);
        for (id, function) in functions.iter_mut().filter(|(id, _)| chains.contains(id)) {
            let folder = self.object::<PciDevice>(&places[id].path);
            function.link = folder.pcie_link("max").and_then(|max| {
                folder.pcie_link("current").map(|current| LinkEnd { max, current, loaded: None })
            });
            if depth < Depth::Health {
                continue;
            }
            if ends.contains(id) {
                function.iommu = folder.optional("iommu_group/type");
            } else {
                function.acs = config::acs(&folder);
            }
            if function.is_gpu() {
                function.bar1_mib = folder.bar1_mib();
            }
        }
    }

    fn host_bridges(&self, functions: &Functions, places: &Places) -> BTreeMap<HostId, HostBridge> {
        let mut bridges = BTreeMap::new();
        for place in functions.keys().map(|id| &places[id]) {
            if let (Parent::Host(bus), Some(folder)) = (place.parent, place.path.parent()) {
                bridges.entry(bus).or_insert_with(|| HostBridge {
                    cpus: self.local_cpus(folder),
                    ..HostBridge::default()
                });
            }
        }
        bridges
    }

    /// The CPUs local to a root bus, taken from its lowest-addressed function that has a readable
    /// list.
    fn local_cpus(&self, bridge: &Path) -> Fact<IdSet> {
        let folder = self.folder(bridge);
        let mut cpus = Fact::Absent;
        for name in folder.entries().known().into_iter().flatten() {
            if cpus.known().is_none() && name.parse::<BusId>().is_ok() {
                cpus = folder.required(&format!("{name}/local_cpulist"));
            }
        }
        cpus
    }

    /// The name of each slot, by the first function of the card in it.
    fn slots(&self) -> BTreeMap<BusId, String> {
        let slot = |name: &String| {
            let address = format!("{}.0", self.member::<Slot>(name).address().known()?);
            Some((address.parse().ok()?, name.clone()))
        };
        self.list::<Slot>().entries().items().iter().filter_map(slot).collect()
    }

    /// The AER counters of a function that has them.
    pub(in crate::probe) fn aer_counts(&self, id: BusId) -> Vec<(Counter, u64)> {
        let function = self.member::<PciDevice>(id.to_string());
        let Some(corrected) = function.aer_total("correctable") else { return Vec::new() };
        let uncorrected =
            ["nonfatal", "fatal"].into_iter().filter_map(|kind| function.aer_total(kind));
        vec![
            (Counter::AerCorrected, corrected),
            (Counter::AerUncorrected, uncorrected.fold(0, u64::saturating_add)),
        ]
    }

    /// A function's link as it is at this moment.
    pub(in crate::probe) fn current_link(&self, id: BusId) -> Option<Link> {
        self.member::<PciDevice>(id.to_string()).pcie_link("current").get()
    }
}

fn with_ancestors(ids: impl Iterator<Item = BusId>, places: &Places) -> BTreeSet<BusId> {
    let above = |id: &BusId| places[id].parent.bridge()?.address();
    ids.flat_map(|id| std::iter::successors(Some(id), above)).collect()
}
