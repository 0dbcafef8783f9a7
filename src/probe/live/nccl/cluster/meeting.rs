//! Lets nodes agree on values when they share nothing but a folder. There is no leader, so the test
//! continues if any node dies.
//!
//! At each stage, every node posts its value in a file. The first node that sees all the files
//! writes the values into one record, which is never replaced. The nodes wait for another node as
//! long as its heartbeat continues. A node that is missing from a record is excluded from all later
//! stages.
//!
//! Each launch has a numbered folder. A node that starts joins the folder with the highest number,
//! or makes the next one if all heartbeats in that folder have stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::folder::{self, HEARTBEAT_INTERVAL, Heartbeat, allow_existing, draft, read};
use super::launcher::{self, Launch};
use crate::probe::observer::Observer;
use crate::probe::{Probe, Progress};
use crate::snapshot::{Absence, Cluster};

const AGREED: &str = "agreed";

/// The file in which a finished test lists the nodes that it stopped waiting for, in case they
/// start later.
const GIVEN_UP: &str = "given-up";

const TOO_LATE: &str = "the other nodes had already given up waiting for it";

pub(crate) struct Meeting {
    launch: Launch,
    private: PathBuf,
    /// The numbered folder of this launch, and this node's heartbeat in it.
    launch_folder: PathBuf,
    heartbeat: Option<Heartbeat>,
    /// This node's record so far.
    pub(crate) cluster: Cluster,
    /// The nodes that have joined and are still alive.
    pub(crate) members: BTreeMap<u32, Member>,
    /// How long to wait for a node that has not joined, and for one whose heartbeat has stopped.
    join_timeout: Duration,
    heartbeat_timeout: Duration,
    observer: Observer,
}

/// The first value that a node posts, to introduce itself.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) name: String,
    pub(super) host: String,
    /// The name that this node proposes for the run. It starts with the time.
    run: String,
}

impl Meeting {
    /// Checks that the shared folder can be used. Does not wait for the other nodes.
    pub(crate) fn prepare(probe: &Probe, folder: &Path) -> Result<Self, String> {
        Self::among(probe, folder, Launch::from_environment()?)
    }

    fn among(probe: &Probe, folder: &Path, launch: Launch) -> Result<Self, String> {
        let private = folder::private(folder).map_err(|error| {
            format!("cannot use {} as the shared folder: {error}", folder.display())
        })?;
        Ok(Self {
            cluster: Cluster {
                node: launch.node,
                size: launch.size,
                name: Some(launch.name.clone()),
                ..Cluster::default()
            },
            launch,
            launch_folder: private.join("0"),
            private,
            heartbeat: None,
            members: BTreeMap::new(),
            join_timeout: probe.init_deadline,
            heartbeat_timeout: (2 * probe.deadline).max(8 * HEARTBEAT_INTERVAL),
            observer: probe.observer.clone(),
        })
    }

    pub(crate) fn node(&self) -> u32 {
        self.cluster.node
    }

    /// Joins the launch and waits for the other nodes. If this fails, the node must write neither a
    /// snapshot nor a report.
    pub(crate) fn open(&mut self) -> io::Result<()> {
        let given_up: Option<(String, BTreeSet<u32>)> = read(&self.private.join(GIVEN_UP)).ok();
        let given_up =
            given_up.filter(|(launch, _)| *launch == self.launch_name()).unwrap_or_default().1;
        if self.launch.id.is_some() && given_up.contains(&self.node()) {
            return Err(io::Error::other(TOO_LATE));
        }
        self.join()?;
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let own = Member {
            name: self.launch.name.clone(),
            host: launcher::host_name(),
            run: format!("{time:012x}{:08x}", fastrand::u32(..)),
        };
        let everyone = (0..self.cluster.size).collect();
        self.members =
            self.gather(&self.launch_folder.join("hello"), &own, &everyone, self.join_timeout)?;
        if !self.members.contains_key(&self.node())
            || self.members.keys().all(|node| given_up.contains(node))
        {
            return Err(io::Error::other(TOO_LATE));
        }
        let _ = fs::remove_file(self.private.join(GIVEN_UP));
        for node in everyone.into_iter().filter(|node| !self.members.contains_key(node)) {
            self.cluster.missing.insert(
                node,
                Absence { joined: false, host: self.launch.names.get(node as usize).cloned() },
            );
        }
        self.cluster.run =
            self.members.values().next().map(|first| first.run.clone()).unwrap_or_default();
        allow_existing(fs::create_dir(self.launch_folder.join(&self.cluster.run)))
    }

    /// Identifies a launch by the only values that are known to be equal on all its nodes: the
    /// number of nodes and the launcher's id.
    fn launch_name(&self) -> String {
        format!("{} {}", self.cluster.size, self.launch.id.as_deref().unwrap_or_default())
    }

    /// Claims this node's rank in the launch that is starting, or begins a new launch.
    fn join(&mut self) -> io::Result<()> {
        let (node, launch) = (self.node(), self.launch_name());
        let mut number = folder::numbers(&self.private).pop().unwrap_or(0);
        loop {
            self.launch_folder = self.private.join(number.to_string());
            let alive = self.launch_folder.join("alive");
            fs::create_dir_all(&alive)?;
            let others = || folder::numbers(&alive).into_iter().take(8).collect_vec();
            let before = self.heartbeats(&others());
            let is_other_launch = before
                .iter()
                .flatten()
                .any(|text| text.split_once('\n').is_some_and(|(theirs, _)| theirs != launch));
            let is_taken = alive.join(node.to_string()).exists();
            if is_taken && !is_other_launch {
                self.record_duplicate_rank()?;
            }
            // Wait for a heartbeat to change. If none does, treat the folder as left over from an
            // earlier launch.
            let start = Instant::now();
            while !before.is_empty()
                && self.heartbeats(&others()) == before
                && start.elapsed() < 8 * HEARTBEAT_INTERVAL
            {
                self.pause(Duration::from_millis(20))?;
            }
            if !before.is_empty() && self.heartbeats(&others()) == before
                || self.launch_folder.join("closed").exists()
            {
                number += 1;
                continue;
            }
            if is_other_launch {
                return Err(io::Error::new(
                    ErrorKind::AlreadyExists,
                    "another test is running in this folder; give each test its own folder",
                ));
            }
            let heartbeat = Heartbeat::start(alive.join(node.to_string()), launch.clone());
            if heartbeat.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
                self.record_duplicate_rank()?;
                let text = format!(
                    "two processes were started as rank {node}, or another test is running in this \
                     folder; start topo once on each node, and give each test its own folder"
                );
                return Err(io::Error::new(ErrorKind::AlreadyExists, text));
            }
            self.heartbeat = Some(heartbeat?);
            return Ok(());
        }
    }

    fn record_duplicate_rank(&self) -> io::Result<()> {
        fs::create_dir_all(self.launch_folder.join("twice").join(self.node().to_string()))
    }

    /// The ranks that a second process has claimed so far.
    pub(crate) fn duplicate_ranks(&self) -> Vec<u32> {
        folder::numbers(&self.launch_folder.join("twice"))
    }

    fn heartbeats(&self, nodes: &[u32]) -> Vec<Option<String>> {
        nodes
            .iter()
            .map(|node| {
                fs::read_to_string(self.launch_folder.join("alive").join(node.to_string())).ok()
            })
            .collect()
    }

    /// Posts this node's value, and returns the values of all nodes that are still alive.
    pub(crate) fn agree<T: Serialize + DeserializeOwned>(
        &mut self,
        stage: &str,
        own: &T,
    ) -> io::Result<BTreeMap<u32, T>> {
        let folder = self.launch_folder.join(&self.cluster.run).join(stage);
        let all = self.gather(
            &folder,
            own,
            &self.members.keys().copied().collect(),
            self.heartbeat_timeout,
        );
        // The folder is gone once the others have finished.
        let all = all.map_err(|error| {
            if error.kind() == ErrorKind::NotFound {
                io::Error::new(ErrorKind::NotFound, TOO_LATE)
            } else {
                error
            }
        })?;
        if !all.contains_key(&self.node()) {
            return Err(io::Error::other(TOO_LATE));
        }
        for (&node, member) in self.members.iter().filter(|(node, _)| !all.contains_key(node)) {
            self.cluster
                .missing
                .insert(node, Absence { joined: true, host: Some(member.name.clone()) });
        }
        self.members.retain(|node, _| all.contains_key(node));
        Ok(all)
    }

    /// Tells the other nodes that something has failed, so that they stop waiting for it.
    pub(super) fn set_flag(&self, flag: &str) {
        let _ = fs::write(self.launch_folder.join(&self.cluster.run).join(flag), "");
    }

    pub(super) fn is_flag_set(&self, flag: &str) -> bool {
        self.launch_folder.join(&self.cluster.run).join(flag).exists()
    }

    /// The cluster record for this node's snapshot. Only the first three nodes list the missing
    /// nodes, so that the folder's size does not grow with the square of the number of nodes.
    pub(crate) fn record(&self) -> Cluster {
        let lists_them = self.members.keys().take(3).contains(&self.node());
        Cluster {
            missing: if lists_them { self.cluster.missing.clone() } else { BTreeMap::new() },
            ..self.cluster.clone()
        }
    }

    /// Waits until all nodes have saved their snapshots. The first of those nodes cleans up and
    /// gets the list of their ranks. The others get `None`.
    pub(crate) fn close(mut self) -> io::Result<Option<Vec<u32>>> {
        let nodes = match self.agree("saved", &()) {
            Ok(all) => all.into_keys().collect_vec(),
            // The first node has seen all files, and is removing the folder.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(error),
        };
        if nodes[0] != self.node() {
            return Ok(None);
        }
        if !self.cluster.missing.is_empty() {
            let given_up = (self.launch_name(), self.cluster.missing.keys().collect_vec());
            draft(&self.private, &given_up)?.persist(self.private.join(GIVEN_UP))?;
        }
        self.clean_up();
        Ok(Some(nodes))
    }

    /// Removes this launch's folder and those of earlier ones.
    fn clean_up(&mut self) {
        self.heartbeat = None;
        // On NFS, a folder cannot be removed while another node has a file open in it, so mark it
        // as closed first.
        let _ = fs::write(self.launch_folder.join("closed"), "");
        for path in folder::numbers(&self.private)
            .iter()
            .map(|number| self.private.join(number.to_string()))
        {
            let _ = fs::remove_dir_all(&path);
            if path == self.launch_folder {
                break;
            }
        }
        let _ = fs::remove_dir(&self.private);
    }

    /// Posts `own` and collects the values of `nodes`. Stops waiting for the nodes that have not
    /// posted once none of their heartbeats has changed for `timeout`.
    fn gather<T: Serialize + DeserializeOwned>(
        &self,
        folder: &Path,
        own: &T,
        nodes: &BTreeSet<u32>,
        timeout: Duration,
    ) -> io::Result<BTreeMap<u32, T>> {
        /// How long each node waits for the node before it to write the record.
        const TURN: Duration = Duration::from_millis(250);

        allow_existing(fs::create_dir(folder))?;
        draft(folder, own)?.persist(folder.join(self.node().to_string()))?;
        let (mut waited, mut due) = (Duration::ZERO, None);
        let (mut next_check, mut last_beats) = (HEARTBEAT_INTERVAL, None);
        let mut has_given_up = false;
        loop {
            let names = folder::names(folder)?;
            if names.iter().any(|name| name == AGREED) {
                return read(&folder.join(AGREED));
            }
            let posted: BTreeSet<u32> = names
                .iter()
                .filter_map(|name| name.parse().ok())
                .filter(|node| nodes.contains(node))
                .collect();
            (self.observer.notify)(Progress::Testing {
                done: posted.len(),
                total: nodes.len(),
                subject: "waiting for the other nodes",
            });
            if waited >= next_check {
                let awaited = nodes.difference(&posted).copied().collect_vec();
                let beats =
                    BTreeMap::from_iter(awaited.iter().copied().zip(self.heartbeats(&awaited)));
                has_given_up = last_beats.as_ref().is_some_and(|last: &BTreeMap<_, _>| {
                    beats.iter().all(|(node, beat)| last.get(node) == Some(beat))
                });
                (next_check, last_beats) = (waited + timeout, Some(beats));
            }
            if posted.len() == nodes.len() || has_given_up {
                let turn = TURN * posted.range(..self.node()).count() as u32;
                if *due.get_or_insert(waited + turn) <= waited {
                    let values = posted
                        .iter()
                        .map(|&node| Ok((node, read(&folder.join(node.to_string()))?)));
                    let all: BTreeMap<u32, T> = values.collect::<io::Result<_>>()?;
                    match draft(folder, &all)?.persist_noclobber(folder.join(AGREED)) {
                        Ok(_) => return Ok(all),
                        Err(lost) => allow_existing(Err(lost.error))?,
                    }
                }
            }
            // Count only the pauses, not wall-clock time. Otherwise a node that was itself
            // suspended would conclude that the others had timed out.
            let pause = (waited / 8).clamp(Duration::from_millis(10), HEARTBEAT_INTERVAL);
            self.pause(pause)?;
            waited += pause;
        }
    }

    fn pause(&self, time: Duration) -> io::Result<()> {
        thread::sleep(time);
        if self.observer.stopped() {
            Err(io::Error::new(ErrorKind::Interrupted, "interrupted"))
        } else {
            Ok(())
        }
    }
}

/// The last node to leave, for example after Ctrl-C, cleans up.
impl Drop for Meeting {
    fn drop(&mut self) {
        let Some(heartbeat) = self.heartbeat.take() else { return };
        // If this node was suspended, a later launch may have reused the folder's number.
        if !self.cluster.run.is_empty() && !self.launch_folder.join(&self.cluster.run).exists() {
            return;
        }
        let _ = fs::remove_file(&heartbeat.path);
        if folder::numbers(&self.launch_folder.join("alive")).is_empty() {
            self.clean_up();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The most bytes that any of `size` nodes reads in one stage.
    fn most_read(size: u32) -> u64 {
        let folder = tempfile::tempdir().unwrap();
        let so_far = || {
            let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
            counts.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
        };
        let node = |node: u32| {
            let mut meeting = Meeting::among(
                &Probe::new(),
                folder.path(),
                Launch { node, size, id: None, name: String::new(), names: Vec::new() },
            )
            .unwrap();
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
