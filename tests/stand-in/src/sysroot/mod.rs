//! Writes the files of `/sys` and `/proc` that `topo` and hwloc read.

mod host;
mod pci;

use std::fmt::Display;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

pub use pci::wake_links;

use crate::machine::{Machine, Set};

/// Writes the `sys` and `proc` of the described machine under `root`.
pub fn expand(description: &str, root: &Path) {
    let (hardware, tree) = (Machine::parse(description).hardware, Tree(root.into()));
    host::write(&tree, &hardware);
    pci::write(&tree, &hardware);
}

/// Adds to an expanded tree what only hwloc reads.
pub(crate) fn add_for_hwloc(description: &str, root: &Path) {
    host::write_each_cpu(&Tree(root.into()), &Machine::parse(description).hardware);
}

/// A folder that is being filled.
struct Tree(PathBuf);

impl Tree {
    fn folder(&self, path: &str) -> Self {
        let path = self.0.join(path);
        fs::create_dir_all(&path).expect("a writable sysroot");
        Self(path)
    }

    fn bytes(&self, name: &str, contents: &[u8]) -> &Self {
        fs::write(self.0.join(name), contents).expect("a writable sysroot");
        self
    }

    fn text(&self, name: &str, value: impl Display) -> &Self {
        self.bytes(name, format!("{value}\n").as_bytes())
    }

    /// Links to a folder by a relative path, as sysfs does.
    fn link(&self, name: &str, target: &Self) -> &Self {
        let shared = self.0.iter().zip(&target.0).take_while(|(a, b)| a == b).count();
        let mut path: PathBuf = self.0.iter().skip(shared).map(|_| "..").collect();
        path.extend(target.0.iter().skip(shared));
        symlink(path, self.0.join(name))
            .unwrap_or_else(|error| panic!("cannot link {name}: {error}"));
        self
    }
}

/// A set as in `cpulist`.
fn ranges(set: &Set) -> String {
    let members = Vec::from_iter(set.iter().copied());
    let runs = members.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// A set as in `cpumap`, wide enough for every member of `all`.
fn mask(set: &Set, all: &Set) -> String {
    let bits = all.last().map_or(1, |last| last + 1);
    let words = (0..bits).step_by(32).rev().map(|base| {
        let word: u32 = set.range(base..base + 32).map(|bit| 1 << (bit - base)).sum();
        format!("{word:0digits$x}", digits = (bits - base).min(32).div_ceil(4))
    });
    words.collect::<Vec<_>>().join(",")
}
