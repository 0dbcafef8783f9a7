//! Reads `/sys` and `/proc` under any root folder. An unreadable file gives a warning, and affects
//! only its own fact.

mod classes;
mod config;
mod cpuset;
mod folder;
mod host;
mod log;
mod module;
mod pci;
mod walk;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use classes::{Plain, RdmaDevice};
use folder::Folder;
use sysfs_class::SysClass;

use super::Scope;
use crate::Error;
use crate::snapshot::{Counter, Origin, Snapshot};

pub(super) struct Sysfs {
    root: PathBuf,
    warnings: RefCell<BTreeSet<String>>,
}

impl Sysfs {
    pub(super) fn open(root: &Path) -> Result<Self, Error> {
        let path = root.join("sys");
        fs::read_dir(&path).map_err(|source| Error::Read { path, source })?;
        if root != Path::new("/") {
            ensure_links(root.join("sys/bus/pci/devices"))?;
        }
        Ok(Self { root: root.into(), warnings: RefCell::default() })
    }

    /// A snapshot that lacks what the drivers know.
    pub(super) fn read(&self, scope: &Scope, origin: Origin) -> Snapshot {
        let mut snapshot = Snapshot::blank(origin);
        snapshot.host = self.host(scope.depth);
        snapshot.numa = self.numa_nodes();
        self.add_pci_tree(&mut snapshot, scope);
        snapshot
    }

    /// The error counters of an RDMA device's ports.
    pub(super) fn port_counts(&self, name: &str) -> Vec<(Counter, u64)> {
        let device = self.member::<RdmaDevice>(name);
        Counter::OF_A_NIC
            .into_iter()
            .filter_map(|(counter, file, _)| Some((counter, device.count(file)?)))
            .collect()
    }

    pub(super) fn into_warnings(self) -> Vec<String> {
        self.warnings.into_inner().into_iter().collect()
    }

    /// A folder, by its path relative to the root.
    fn folder(&self, path: impl AsRef<Path>) -> Folder<'_> {
        Folder::new(self, Plain(self.root.join(path)))
    }

    /// The folder that lists the objects of a class.
    fn list<C: SysClass>(&self) -> Folder<'_> {
        self.folder(C::dir().iter().skip(1).collect::<PathBuf>())
    }

    /// An object of a class, by its name in that list.
    fn member<C: SysClass>(&self, name: impl AsRef<Path>) -> Folder<'_, C> {
        self.object(C::dir().iter().skip(1).collect::<PathBuf>().join(name))
    }

    /// An object of a class, by its path relative to the root.
    fn object<C: SysClass>(&self, path: impl AsRef<Path>) -> Folder<'_, C> {
        // SAFETY: the only check that this skips is that the path is in `/sys`, which is not true
        // under another root.
        Folder::new(self, unsafe { C::from_path_unchecked(self.root.join(path)) })
    }
}

/// Rejects a copy of sysfs without symbolic links. Only the links show the PCIe tree, and `cp -rL`,
/// scp and zip turn them into folders.
fn ensure_links(path: PathBuf) -> Result<(), Error> {
    let first = fs::read_dir(&path).ok().and_then(|mut entries| entries.next()?.ok());
    if first.is_some_and(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        let source = io::Error::other(
            "this copy of sysfs has folders in place of symbolic links, so the PCIe tree cannot \
             be read from it; run `topo snapshot` or `sudo lspci -vvv` on the original machine, \
             and use that output instead",
        );
        return Err(Error::Read { path, source });
    }
    Ok(())
}
