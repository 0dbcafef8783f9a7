//! Reads the PCI functions that a scope calls for.

use std::collections::{BTreeMap, BTreeSet};

use super::walk::Place;
use super::{Folder, Sysfs, config};
use crate::probe::{Depth, Scope};
use crate::snapshot::{
    BusId, Fact, Function, Hex, HostBridge, Link, LinkEnd, NVIDIA, Parent, RootBus, Snapshot,
};

type Places = BTreeMap<BusId, Place>;
type Functions = BTreeMap<BusId, Function>;

impl Sysfs {
    pub(super) fn pci_tree(&self, scope: &Scope) -> (BTreeMap<RootBus, HostBridge>, Functions) {
        let places = self.places();
        let rdma = self.members("infiniband");
        let disks = if scope.disks { self.disks() } else { Vec::new() };

        let named = rdma.iter().map(|(id, ..)| *id).chain(disks.iter().map(|(id, _)| *id));
        let others = places.iter().filter(|(_, place)| {
            let vendor = || self.folder(&place.path).required("vendor").get();
            scope.depth >= Depth::Links || vendor().is_none_or(|vendor: Hex| vendor == NVIDIA)
        });
        let wanted = with_ancestors(named.chain(others.map(|(id, _)| *id)), &places);
        let mut functions: Functions =
            wanted.into_iter().map(|id| (id, self.function(&places[&id]))).collect();

        for (id, name, _) in rdma {
            functions.entry(id).and_modify(|function| function.rdma.push(name));
        }
        for (id, name) in disks {
            functions.entry(id).and_modify(|function| function.disks.push(name));
        }
        if scope.depth >= Depth::Links {
            self.add_details(&mut functions, &places, scope.depth);
        }
        (self.host_bridges(&functions, &places), functions)
    }

    fn function(&self, place: &Place) -> Function {
        let folder = self.folder(&place.path);
        let driver = folder.link("driver").and_then(|target| {
            target.file_name().map(|name| name.to_string_lossy().into_owned()).into()
        });
        Function {
            parent: place.parent,
            vendor: folder.required("vendor"),
            device: folder.required("device"),
            class: folder.required("class"),
            driver,
            numa_node: folder.optional("numa_node").and_then(|id: i32| id.try_into().ok().into()),
            model: None,
            rdma: Vec::new(),
            disks: Vec::new(),
            link: Fact::NotCollected,
            acs: Fact::NotCollected,
            iommu: Fact::NotCollected,
            bar1_mib: Fact::NotCollected,
        }
    }

    /// Reads what may wake a device, and so only for GPUs, NICs, disks and the bridges above them.
    fn add_details(&self, functions: &mut Functions, places: &Places, depth: Depth) {
        let ends = functions.iter().filter(|(_, function)| {
            function.is_gpu() || !function.rdma.is_empty() || !function.disks.is_empty()
        });
        let ends: BTreeSet<BusId> = ends.map(|(id, _)| *id).collect();
        let chains = with_ancestors(ends.iter().copied(), places);
        for (id, function) in functions.iter_mut().filter(|(id, _)| chains.contains(id)) {
            let folder = self.folder(&places[id].path);
            function.link = link(&folder, "max").and_then(|max| {
                link(&folder, "current").map(|current| LinkEnd { max, current, loaded: None })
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
                function.bar1_mib = bar1_mib(&folder);
            }
        }
    }

    fn host_bridges(
        &self,
        functions: &Functions,
        places: &Places,
    ) -> BTreeMap<RootBus, HostBridge> {
        let wanted: BTreeSet<Parent> = functions.values().map(|function| function.parent).collect();
        let mut bridges: BTreeMap<RootBus, HostBridge> = BTreeMap::new();
        for place in places.values().filter(|place| wanted.contains(&place.parent)) {
            let Parent::Host(bus) = place.parent else { continue };
            let bridge = bridges.entry(bus).or_insert(HostBridge { cpus: Fact::NotCollected });
            // The lowest-addressed function speaks for the bus; the next, if that is unreadable.
            if bridge.cpus.known().is_none() {
                bridge.cpus = self.folder(&place.path).required("local_cpulist");
            }
        }
        bridges
    }

    /// Names the GPUs as the kernel module does.
    pub(in crate::probe) fn add_models(&self, snapshot: &mut Snapshot) {
        for (id, gpu) in snapshot.pci.iter_mut().filter(|(_, function)| function.is_gpu()) {
            let folder = self.folder(format!("proc/driver/nvidia/gpus/{id}"));
            gpu.model = folder.optional::<String>("information").known().and_then(|text| {
                text.lines().find_map(|line| Some(line.strip_prefix("Model:")?.trim().into()))
            });
        }
    }

    /// A function's link as it is at this moment.
    pub(in crate::probe) fn current_link(&self, id: BusId) -> Option<Link> {
        link(&self.folder(format!("sys/bus/pci/devices/{id}")), "current").get()
    }
}

fn with_ancestors(ids: impl Iterator<Item = BusId>, places: &Places) -> BTreeSet<BusId> {
    let above = |id: &BusId| places[id].parent.bridge();
    let ids = ids.filter(|id| places.contains_key(id));
    ids.flat_map(|id| std::iter::successors(Some(id), above)).collect()
}

/// The `max` or `current` link. A virtual function has the files, but its speed is `Unknown`.
fn link(folder: &Folder<'_>, which: &str) -> Fact<Link> {
    let speed_file = format!("{which}_link_speed");
    folder.optional(&speed_file).and_then(|speed: String| {
        if speed.starts_with("Unknown") {
            return Fact::Absent;
        }
        let Some(Ok(rate)) = speed.split_once(" GT/s").map(|(rate, _)| rate.parse()) else {
            return folder.trouble(&speed_file, "not a speed such as 16.0 GT/s PCIe");
        };
        let width = folder.required(&format!("{which}_link_width"));
        width.and_then(|width| Link::from_rate(rate, width).into())
    })
}

/// NVIDIA's BAR1 is the second memory region: the kernel's row 1, or row 2 where BAR0 has 64 bits.
fn bar1_mib(folder: &Folder<'_>) -> Fact<u64> {
    let size = |row: &str| -> Option<u64> {
        let mut bounds =
            row.split(' ').map(|n| u64::from_str_radix(n.strip_prefix("0x")?, 16).ok());
        let (start, end) = (bounds.next()??, bounds.next()??);
        Some(end.checked_sub(start)?.div_ceil(1 << 20))
    };
    folder.required("resource").and_then(|rows: String| {
        match rows.lines().skip(1).take(2).map(size).collect::<Option<Vec<u64>>>() {
            Some(sizes) if sizes.len() == 2 => sizes.into_iter().find(|&mib| mib > 0).into(),
            _ => folder.trouble("resource", "not rows of start, end and flags"),
        }
    })
}
