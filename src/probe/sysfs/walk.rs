//! Finds each PCI function's place in the tree, and its RDMA devices and disks, from symbolic links
//! alone.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use sysfs_class::{PciDevice, PciDriver, SysClass};

use super::classes::NvmeController;
use super::{Folder, Sysfs};
use crate::snapshot::{BusId, Disk, Fact, HostId, MAX_DEPTH, Parent};

/// A function's place in the tree.
pub(super) struct Location {
    pub(super) parent: Parent,
    /// The function's folder, relative to the root.
    pub(super) path: PathBuf,
}

/// The functions that have been looked up, and every bridge above them.
pub(super) struct Walk<'a> {
    sysfs: &'a Sysfs,
    pub(super) places: BTreeMap<BusId, Location>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(sysfs: &'a Sysfs) -> Self {
        Self { sysfs, places: BTreeMap::new() }
    }

    /// Every function.
    pub(super) fn all(&mut self) -> Vec<BusId> {
        let list = self.sysfs.list::<PciDevice>();
        let names = list.entries().or_else(|| list.unreadable("", "no such folder"));
        self.functions(names.known().into_iter().flatten())
    }

    /// The functions that are bound to a driver.
    pub(super) fn bound_to(&mut self, driver: &str) -> Vec<BusId> {
        let names = self.sysfs.member::<PciDriver>(driver).entries();
        self.functions(
            names.known().into_iter().flatten().filter(|name| name.parse::<BusId>().is_ok()),
        )
    }

    fn functions<'n>(&mut self, names: impl Iterator<Item = &'n String>) -> Vec<BusId> {
        let list = self.sysfs.list::<PciDevice>();
        let function = |name: &String| -> Option<BusId> {
            let id = self.note(&resolve(&list, name)?).filter(|&id| name.parse() == Ok(id));
            if id.is_none() {
                list.warn(name, "the link does not point to that PCI function below a host bridge");
            }
            id
        };
        names.filter_map(function).collect()
    }

    /// The objects of a class that belong to a PCI function, with their names and folders.
    pub(super) fn members<C: SysClass>(&mut self) -> Fact<Vec<(BusId, String, PathBuf)>> {
        let list = self.sysfs.list::<C>();
        let member = |name: &String| -> Option<(BusId, String, PathBuf)> {
            let path = resolve(&list, name)?;
            if !self.sysfs.root.join(&path).is_dir() {
                list.warn(name, "it disappeared while it was being read");
                return None;
            }
            Some((self.note(&path)?, name.clone(), path))
        };
        list.entries().map(|names| names.iter().filter_map(member).collect())
    }

    /// The NVMe namespaces. They are found under their controllers, since with multipath the
    /// block device itself is under `devices/virtual`.
    pub(super) fn disks(&mut self) -> Fact<Vec<Disk>> {
        self.members::<NvmeController>().map(|controllers| {
            let mut disks = Vec::new();
            for (id, _, path) in controllers {
                let entries = self.sysfs.object::<NvmeController>(path).entries();
                let names = entries.items().iter().filter_map(|name| namespace(name));
                disks.extend(names.map(|name| Disk { function: id.into(), name }));
            }
            disks
        })
    }

    /// Records the functions in a path, and returns the last one.
    ///
    /// The first `pciDDDD:BB` is the host bridge: Hyper-V and Arm put other folders before it, and
    /// Intel VMD a second one inside it.
    fn note(&mut self, path: &Path) -> Option<BusId> {
        let (mut above, mut folder) = (None, PathBuf::new());
        for part in path.iter().filter_map(|part| part.to_str()).take(MAX_DEPTH) {
            folder.push(part);
            let Some(parent) = above else {
                let bus = part.strip_prefix("pci").filter(|bus| bus.contains(':'));
                above =
                    bus.and_then(|bus| bus.parse().ok()).map(|bus| Parent::Host(HostId::Bus(bus)));
                continue;
            };
            if let Some(id) = part.contains('.').then(|| part.parse().ok()).flatten() {
                self.places.entry(id).or_insert_with(|| Location { parent, path: folder.clone() });
                above = Some(Parent::Bridge(id.into()));
            }
        }
        above?.bridge()?.address()
    }
}

/// The target of a sysfs link, relative to the root. The link is read instead of followed, which is
/// several times faster and cannot lead out of the root.
fn resolve(list: &Folder<'_>, name: &str) -> Option<PathBuf> {
    let target =
        list.link(name).or_else(|| list.unreadable(name, "it disappeared while it was being read"));
    let inside: PathBuf = target.known()?.iter().skip_while(|&part| part != "devices").collect();
    if inside.as_os_str().is_empty() || inside.iter().any(|part| part == "..") {
        match fs::metadata(list.path(name)) {
            Err(error) => list.warn(name, error),
            Ok(_) => list.warn(name, "the link does not point into /sys/devices"),
        };
        return None;
    }
    Some(Path::new("sys").join(inside))
}

/// The block device for `nvme0n1`, or for its multipath form `nvme0c2n1`.
fn namespace(entry: &str) -> Option<String> {
    let (controller, number) = entry.strip_prefix("nvme")?.split_once('n')?;
    let subsystem: u32 = controller.split('c').next()?.parse().ok()?;
    Some(format!("nvme{subsystem}n{}", number.parse::<u32>().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_multipath_namespace_has_the_name_of_its_block_device() {
        assert_eq!(namespace("nvme3c7n2").as_deref(), Some("nvme3n2"));
        assert_eq!(namespace("ng0n1"), None);
        assert_eq!(namespace("nvme-subsys0"), None);
    }
}
