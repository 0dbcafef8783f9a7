//! Lets nodes agree on values when they share nothing but a folder. There is no leader, so the test
//! continues if any node dies.
//!
//! At each stage, every node posts its value in a file. The first node that sees all the files
//! writes the values into one record, which is never replaced. The nodes wait for another node as
//! long as its heartbeat continues. A node that is missing from a record is excluded from all later
//! stages.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::attendance::Attendance;
use super::folder::{self, HEARTBEAT_INTERVAL, allow_existing, draft, read};
use super::launcher::{self, Launch};
use crate::probe::{Probe, Progress};
use crate::snapshot::{Absence, Cluster};

const AGREED: &str = "agreed";

/// The file in which a finished test lists the nodes that it stopped waiting for, in case they
/// start later.
const GIVEN_UP: &str = "given-up";

const TOO_LATE: &str = "the other nodes had already given up waiting for it";

pub(crate) struct Meeting {
    launch: Launch,
    attendance: Attendance,
    /// This node's record so far.
    pub(crate) cluster: Cluster,
    /// The nodes that have joined and are still alive.
    pub(crate) members: BTreeMap<u32, Member>,
    /// How long to wait for a node that has not joined, and for one whose heartbeat has stopped.
    join_timeout: Duration,
    heartbeat_timeout: Duration,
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
            attendance: Attendance::new(&launch, private, probe.observer.clone()),
            launch,
            members: BTreeMap::new(),
            join_timeout: probe.init_deadline,
            heartbeat_timeout: (2 * probe.deadline).max(8 * HEARTBEAT_INTERVAL),
        })
    }

    pub(crate) fn node(&self) -> u32 {
        self.cluster.node
    }

    /// Joins the launch and waits for the other nodes. If this fails, the node must write neither a
    /// snapshot nor a report.
    pub(crate) fn open(&mut self) -> io::Result<()> {
        let given_up: Option<(String, BTreeSet<u32>)> =
            read(&self.attendance.private.join(GIVEN_UP)).ok();
        let given_up =
            given_up.filter(|(launch, _)| *launch == self.attendance.launch).unwrap_or_default().1;
        if self.launch.id.is_some() && given_up.contains(&self.node()) {
            return Err(io::Error::other(TOO_LATE));
        }
        self.attendance.join()?;
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let own = Member {
            name: self.launch.name.clone(),
            host: launcher::host_name(),
            run: format!("{time:012x}{:08x}", fastrand::u32(..)),
        };
        let everyone = (0..self.cluster.size).collect();
        self.members =
            self.gather(&self.attendance.path.join("hello"), &own, &everyone, self.join_timeout)?;
        if !self.members.contains_key(&self.node())
            || self.members.keys().all(|node| given_up.contains(node))
        {
            return Err(io::Error::other(TOO_LATE));
        }
        let _ = fs::remove_file(self.attendance.private.join(GIVEN_UP));
        for node in everyone.into_iter().filter(|node| !self.members.contains_key(node)) {
            self.cluster.missing.insert(
                node,
                Absence { joined: false, host: self.launch.names.get(node as usize).cloned() },
            );
        }
        self.cluster.run =
            self.members.values().next().map(|first| first.run.clone()).unwrap_or_default();
        self.attendance.run = Some(self.run_folder());
        allow_existing(fs::create_dir(self.run_folder()))
    }

    fn run_folder(&self) -> PathBuf {
        self.attendance.path.join(&self.cluster.run)
    }

    /// The ranks that a second process has claimed so far.
    pub(crate) fn duplicate_ranks(&self) -> Vec<u32> {
        self.attendance.duplicate_ranks()
    }

    /// Posts this node's value, and returns the values of all nodes that are still alive.
    pub(crate) fn agree<T: Serialize + DeserializeOwned>(
        &mut self,
        stage: &str,
        own: &T,
    ) -> io::Result<BTreeMap<u32, T>> {
        let folder = self.run_folder().join(stage);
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
        let _ = fs::write(self.run_folder().join(flag), "");
    }

    pub(super) fn is_flag_set(&self, flag: &str) -> bool {
        self.run_folder().join(flag).exists()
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
            let given_up = (&self.attendance.launch, self.cluster.missing.keys().collect_vec());
            draft(&self.attendance.private, &given_up)?
                .persist(self.attendance.private.join(GIVEN_UP))?;
        }
        self.attendance.clean_up();
        Ok(Some(nodes))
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
            (self.attendance.observer.notify)(Progress::Testing {
                done: posted.len(),
                total: nodes.len(),
                subject: "waiting for the other nodes",
            });
            if waited >= next_check {
                let awaited = nodes.difference(&posted).copied().collect_vec();
                let beats = BTreeMap::from_iter(
                    awaited.iter().copied().zip(self.attendance.heartbeats(&awaited)),
                );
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
            self.attendance.pause(pause)?;
            waited += pause;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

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
