//! Reads `/sys` and `/proc` under any root. A bad file costs its own fact and gives a warning.

mod config;
mod cpuset;
mod folder;
mod host;
mod pci;
mod walk;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use folder::Folder;

use super::Scope;
use crate::Error;
use crate::snapshot::{FORMAT, Fact, Snapshot, VERSION};

pub(super) struct Sysfs {
    root: PathBuf,
    warnings: RefCell<BTreeSet<String>>,
}

impl Sysfs {
    pub(super) fn open(root: &Path) -> Result<Self, Error> {
        let path = root.join("sys");
        fs::read_dir(&path).map_err(|source| Error::Read { path, source })?;
        Ok(Self { root: root.into(), warnings: RefCell::default() })
    }

    /// A snapshot that lacks what the drivers know.
    pub(super) fn read(&self, scope: &Scope) -> Snapshot {
        let numa = self.numa_nodes();
        let (host_bridges, pci) = self.pci_tree(scope);
        Snapshot {
            format: FORMAT.into(),
            version: VERSION,
            modelled: false,
            host: self.host(&numa, scope.depth),
            numa,
            host_bridges,
            pci,
            nvml: Fact::NotCollected,
            selected: None,
            cuda: Fact::NotCollected,
            live: Fact::NotCollected,
            warnings: Vec::new(),
        }
    }

    pub(super) fn into_warnings(self) -> Vec<String> {
        self.warnings.into_inner().into_iter().collect()
    }

    /// A folder, given from the root.
    fn folder(&self, path: impl AsRef<Path>) -> Folder<'_> {
        Folder::new(self, self.root.join(path))
    }
}
