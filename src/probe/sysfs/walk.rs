//! Finds where each PCI function sits, and which RDMA devices and disks it has, from links alone.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::{Folder, Sysfs};
use crate::snapshot::{BusId, MAX_DEPTH, Parent};

/// A function's place in the tree.
pub(super) struct Place {
    pub(super) parent: Parent,
    /// Its folder, from the root.
    pub(super) path: PathBuf,
}

impl Sysfs {
    /// Every function. The parent of each is in the result too.
    pub(super) fn places(&self) -> BTreeMap<BusId, Place> {
        let list = self.folder("sys/bus/pci/devices");
        let mut places = BTreeMap::new();
        let names = list.entries().or_else(|| list.trouble("", "no such folder"));
        for name in names.known().into_iter().flatten() {
            let Some(path) = resolve(&list, name) else { continue };
            let chain = chain(&path);
            if chain.last().map(|(id, _)| *id) != name.parse().ok() || chain.len() > MAX_DEPTH {
                list.warn(name, "does not lead to that function, below a host bridge");
                continue;
            }
            for (id, place) in chain {
                places.entry(id).or_insert(place);
            }
        }
        places
    }

    /// The entries of `/sys/class/CLASS` that lie on a PCI function: their names and folders.
    pub(super) fn members(&self, class: &str) -> Vec<(BusId, String, PathBuf)> {
        let list = self.folder(format!("sys/class/{class}"));
        let member = |name: &String| -> Option<(BusId, String, PathBuf)> {
            let path = resolve(&list, name)?;
            let (id, _) = chain(&path).pop()?;
            if !self.root.join(&path).is_dir() {
                list.warn(name, "vanished while it was being read");
                return None;
            }
            Some((id, name.clone(), path))
        };
        list.entries().known().into_iter().flatten().filter_map(member).collect()
    }

    /// The NVMe namespaces. They are found under their controllers, since with multipath the
    /// block device itself lies under `devices/virtual`.
    pub(super) fn disks(&self) -> Vec<(BusId, String)> {
        let mut disks = Vec::new();
        for (id, _, path) in self.members("nvme") {
            let names = self.folder(path).entries();
            let names = names.known().into_iter().flatten().filter_map(|name| namespace(name));
            disks.extend(names.map(|name| (id, name)));
        }
        disks
    }
}

/// Where a link of sysfs leads, from the root. The link is read and not followed, which is several
/// times faster, and cannot lead out of the root.
fn resolve(list: &Folder<'_>, name: &str) -> Option<PathBuf> {
    let target = list.link(name).or_else(|| list.trouble(name, "vanished while it was being read"));
    let inside: PathBuf = target.known()?.iter().skip_while(|&part| part != "devices").collect();
    if inside.as_os_str().is_empty() || inside.iter().any(|part| part == "..") {
        match fs::metadata(list.path(name)) {
            Err(error) => list.warn(name, error),
            Ok(_) => list.warn(name, "does not lead into /sys/devices"),
        };
        return None;
    }
    Some(Path::new("sys").join(inside))
}

/// The functions in a path, from the top. The first `pciDDDD:BB` is the host bridge: Hyper-V and
/// Arm put other folders before it, and Intel VMD a second one inside it.
fn chain(path: &Path) -> Vec<(BusId, Place)> {
    let mut chain = Vec::new();
    let (mut above, mut folder) = (None, PathBuf::new());
    for part in path.iter().filter_map(|part| part.to_str()) {
        folder.push(part);
        let Some(parent) = above else {
            let bus = part.strip_prefix("pci").filter(|bus| bus.contains(':'));
            above = bus.and_then(|bus| bus.parse().ok()).map(Parent::Host);
            continue;
        };
        if let Ok(id) = part.parse() {
            chain.push((id, Place { parent, path: folder.clone() }));
            above = Some(Parent::Bridge(id));
        }
    }
    chain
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
