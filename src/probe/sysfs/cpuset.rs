//! The cpuset of this process's cgroup, under cgroup v1 or v2.

use std::path::{Component, Path, PathBuf};

use super::Sysfs;
use crate::snapshot::{Fact, IdSet};

#[derive(Clone, Copy, PartialEq)]
enum Version {
    V1,
    V2,
}

impl Sysfs {
    /// The CPUs and the memory nodes of the cpuset.
    pub(super) fn cpuset(&self) -> (Fact<IdSet>, Fact<IdSet>) {
        let own = self.folder("proc/self");
        let [groups, mounts] = ["cgroup", "mountinfo"].map(|name| own.text(name));
        let place = groups.known().zip(mounts.known()).and_then(|(groups, mounts)| {
            [Version::V1, Version::V2]
                .into_iter()
                .find_map(|v| Some((v, locate(v, groups, mounts)?)))
        });
        let Some((version, (mount, group))) = place else {
            return (Fact::Absent, Fact::Absent);
        };
        let list = |what: &str| -> Fact<IdSet> {
            let name = match version {
                Version::V1 => format!("cpuset.effective_{what}"),
                Version::V2 => format!("cpuset.{what}.effective"),
            };
            // A group without the controller has the cpuset of its nearest ancestor with it.
            group.ancestors().fold(Fact::Absent, |found, group| {
                found.or_else(|| self.folder(mount.join(group)).optional(&name))
            })
        };
        (list("cpus"), list("mems"))
    }
}

/// Where the hierarchy is mounted, and this process's group below that. Both are relative.
fn locate(version: Version, groups: &str, mounts: &str) -> Option<(PathBuf, PathBuf)> {
    let has_cpuset = |list: &str| list.split(',').any(|name| name == "cpuset");
    let group = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let fits =
            if version == Version::V1 { has_cpuset(controllers) } else { controllers.is_empty() };
        fits.then_some(Path::new(path))
    })?;
    mounts.lines().find_map(|line| {
        let (place, filesystem) = line.split_once(" - ")?;
        let fits = match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup", _, options] => version == Version::V1 && has_cpuset(options),
            ["cgroup2", ..] => version == Version::V2,
            _ => false,
        };
        if !fits {
            return None;
        }
        let mut fields = place.split(' ').skip(3);
        let (subtree, mount) = (fields.next()?, fields.next()?);
        // A container has only its own subtree mounted.
        Some((relative(Path::new(mount)), relative(group.strip_prefix(subtree).unwrap_or(group))))
    })
}

fn relative(path: &Path) -> PathBuf {
    path.components().filter(|part| matches!(part, Component::Normal(_))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_finds_its_group_at_the_top_of_its_mount() {
        let mounts =
            "9 8 0:2 /docker/ab /sys/fs/cgroup/cpuset ro master:1 - cgroup cgroup rw,cpuset";
        let place = locate(Version::V1, "4:cpu,cpuacct:/other\n3:cpuset:/docker/ab", mounts);
        assert_eq!(place, Some(("sys/fs/cgroup/cpuset".into(), "".into())));
    }
}
