//! How nodes that share only a folder come to know the same things. No node leads, so any may die.
//!
//! At each stage every node posts one file. Whoever first sees them all, or loses patience, writes
//! down what was posted, and that file is never replaced. A node that is not in it is out for good.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use super::launcher;
use crate::probe::observer::Observer;
use crate::probe::{Probe, Progress};
use crate::snapshot::{Absence, Cluster};

const AGREED: &str = "agreed";
/// The file that names the run which is gathering.
const CALL: &str = "call";

pub(crate) struct Meeting {
    /// A folder that only this user can enter, since whoever reads an invitation can join NCCL.
    private: PathBuf,
    /// This node's record so far.
    pub(crate) cluster: Cluster,
    /// The nodes that are still there, with their host names.
    pub(super) hosts: BTreeMap<u32, Option<String>>,
    pub(super) patience: Duration,
    observer: Observer,
}

impl Meeting {
    /// Makes sure that the nodes can meet in a folder, and does not wait for them.
    pub(crate) fn prepare(probe: &Probe, folder: &Path) -> Result<Self, String> {
        let (node, size) = launcher::rank_and_size()?;
        Self::among(probe, folder, node, size)
    }

    fn among(probe: &Probe, folder: &Path, node: u32, size: u32) -> Result<Self, String> {
        let private = private_folder(folder)
            .map_err(|error| format!("cannot meet in {}: {error}", folder.display()))?;
        Ok(Self {
            private,
            cluster: Cluster { node, size, ..Cluster::default() },
            hosts: (0..size).map(|node| (node, None)).collect(),
            patience: probe.init_deadline,
            observer: probe.observer.clone(),
        })
    }

    pub(crate) fn node(&self) -> u32 {
        self.cluster.node
    }

    /// Waits for the others. Each newcomer calls a run of a fresh name, and all who are waiting move
    /// to that, so nothing of an earlier run is ever read.
    pub(crate) fn open(&mut self) -> io::Result<()> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let call = self.private.join(CALL);
        self.cluster.run = format!("{:016x}", fastrand::u64(..));
        self.draft(&self.cluster.run)?.persist(&call)?;
        let hosts = loop {
            fs::create_dir_all(self.private.join(&self.cluster.run))?;
            let latest = || read::<String>(&call).ok().filter(|run| *run != self.cluster.run);
            match self.gather("hello", &host, || latest().is_some())? {
                Some(hosts) => break hosts,
                None => self.cluster.run = latest().unwrap_or(self.cluster.run.clone()),
            }
        };
        self.keep(&hosts)?;
        self.hosts = hosts.into_iter().map(|(node, host)| (node, Some(host))).collect();
        Ok(())
    }

    /// Posts a value, and gives those of all the nodes that are still there.
    pub(super) fn agree<T: Serialize + DeserializeOwned>(
        &mut self,
        stage: &str,
        own: &T,
    ) -> io::Result<BTreeMap<u32, T>> {
        let all = self.gather(stage, own, || false)?.unwrap_or_default();
        self.keep(&all)?;
        Ok(all)
    }

    /// Waits until all have saved their files. The first node of those is given their ranks, and
    /// clears up.
    pub(crate) fn close(mut self) -> io::Result<Option<Vec<u32>>> {
        match self.agree("saved", &()) {
            Ok(all) if all.keys().next() == Some(&self.node()) => {
                let _ = fs::remove_dir_all(&self.private);
                Ok(Some(all.into_keys().collect()))
            }
            Err(error)
                if self.private.join(CALL).exists() && error.kind() != ErrorKind::NotFound =>
            {
                Err(error)
            }
            _ => Ok(None),
        }
    }

    /// Notes who has gone.
    fn keep<T>(&mut self, all: &BTreeMap<u32, T>) -> io::Result<()> {
        if !all.contains_key(&self.node()) {
            return Err(io::Error::other("the others had given up waiting for it"));
        }
        for (&node, host) in self.hosts.iter().filter(|(node, _)| !all.contains_key(node)) {
            self.cluster.missing.insert(node, Absence { came: host.is_some(), host: host.clone() });
        }
        self.hosts.retain(|node, _| all.contains_key(node));
        Ok(())
    }

    /// Gives nothing if the stage was `abandoned` before anything was agreed.
    fn gather<T: Serialize + DeserializeOwned>(
        &self,
        stage: &str,
        own: &T,
        abandoned: impl Fn() -> bool,
    ) -> io::Result<Option<BTreeMap<u32, T>>> {
        /// How long each node leaves the writing to the one before it.
        const TURN: Duration = Duration::from_millis(250);
        let folder = self.private.join(&self.cluster.run).join(stage);
        allow_existing(fs::create_dir(&folder))?;
        self.draft(own)?.persist(folder.join(self.node().to_string()))?;
        let (start, mut due) = (Instant::now(), None);
        loop {
            if self.observer.stopped() {
                return Err(io::Error::other("interrupted"));
            }
            // On NFS, a listing is fresh where the lookup of a name may not be.
            let names = fs::read_dir(&folder)?
                .map(|entry| Ok(entry?.file_name()))
                .collect::<io::Result<Vec<_>>>()?;
            if names.iter().any(|name| name == AGREED) {
                return read(&folder.join(AGREED)).map(Some);
            }
            if abandoned() {
                return Ok(None);
            }
            let posted = names.iter().filter_map(|name| name.to_str()?.parse().ok());
            let posted: BTreeSet<u32> =
                posted.filter(|node| self.hosts.contains_key(node)).collect();
            (self.observer.notify)(Progress::Testing {
                done: posted.len(),
                total: self.hosts.len(),
                subject: "waiting for the other nodes",
            });
            if posted.len() == self.hosts.len() || start.elapsed() > self.patience {
                let turn = TURN * posted.range(..self.node()).count() as u32;
                if *due.get_or_insert(Instant::now() + turn) <= Instant::now() {
                    let values = posted
                        .iter()
                        .map(|&node| Ok((node, read(&folder.join(node.to_string()))?)));
                    let all: BTreeMap<u32, T> = values.collect::<io::Result<_>>()?;
                    match self.draft(&all)?.persist_noclobber(folder.join(AGREED)) {
                        Ok(_) => return Ok(Some(all)),
                        Err(lost) => allow_existing(Err(lost.error))?,
                    }
                }
            }
            thread::sleep(
                (start.elapsed() / 8).clamp(Duration::from_millis(10), Duration::from_secs(1)),
            );
        }
    }

    fn draft(&self, value: &impl Serialize) -> io::Result<NamedTempFile> {
        let mut draft = NamedTempFile::new_in(&self.private)?;
        draft.write_all(&serde_json::to_vec(value)?)?;
        // Another machine must find it whole.
        draft.as_file().sync_data()?;
        Ok(draft)
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

fn allow_existing(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}

fn private_folder(folder: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(folder)?;
    // NFS may give root's files to another user.
    let owner = tempfile::tempfile_in(folder)
        .map_err(|error| io::Error::from(error.kind()))?
        .metadata()?
        .uid();
    let private = folder.join(format!(".topo-{owner}"));
    allow_existing(DirBuilder::new().mode(0o700).create(&private))?;
    let found = fs::symlink_metadata(&private)?;
    if !found.is_dir() || found.uid() != owner || found.mode() & 0o077 != 0 {
        return Err(io::Error::other(format!(
            "{} is not a folder that only this user can enter",
            private.display()
        )));
    }
    Ok(private)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes that each of so many nodes reads in one stage, at most.
    fn most_read(size: u32) -> u64 {
        let folder = tempfile::tempdir().unwrap();
        let so_far = || {
            let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
            counts.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
        };
        let node = |node: u32| {
            let mut meeting = Meeting::among(&Probe::new(), folder.path(), node, size).unwrap();
            meeting.open().unwrap();
            let before = so_far();
            let all = meeting.agree("stage", &vec![node % 10; 500]).unwrap();
            assert!(
                all.iter()
                    .map(|(&rank, value)| (rank, value[0]))
                    .eq((0..size).map(|rank| (rank, rank % 10)))
            );
            let read = so_far() - before;
            assert_eq!(meeting.close().unwrap().is_some(), node == 0);
            read
        };
        thread::scope(|scope| {
            let nodes = Vec::from_iter((0..size).map(|rank| scope.spawn(move || node(rank))));
            nodes.into_iter().map(|node| node.join().unwrap()).max().unwrap()
        })
    }

    #[test]
    fn all_nodes_agree_and_each_reads_a_value_at_most_twice() {
        for size in [8, 64] {
            let values = u64::from(size) * 1000;
            assert!((values..3 * values).contains(&most_read(size)), "{size}");
        }
    }
}
