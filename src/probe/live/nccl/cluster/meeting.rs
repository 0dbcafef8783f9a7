//! How nodes that share only a folder come to know the same things. No node leads, so any may die.
//!
//! At each stage every node posts one file. The first node that sees them all writes down what was
//! posted, and that record is never replaced. The others wait for a node as long as its heartbeat
//! goes on. A node that is not in a record is out for good.
//!
//! Each launch has a numbered folder. A newcomer joins the one with the highest number, or makes the
//! next one if no heartbeat in that goes on.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::folder::{self, BEAT, Heartbeat, allow_existing, draft, read};
use super::launcher::{self, Launch};
use crate::probe::observer::Observer;
use crate::probe::{Probe, Progress};
use crate::snapshot::{Absence, Cluster};

const AGREED: &str = "agreed";

/// The file in which a finished test leaves the nodes that it gave up on, should they still come.
const GIVEN_UP: &str = "given-up";

const TOO_LATE: &str = "the other nodes had already given up waiting for it";

pub(crate) struct Meeting {
    launch: Launch,
    private: PathBuf,
    /// The numbered folder of this launch, and this node's heartbeat in it.
    place: PathBuf,
    heartbeat: Option<Heartbeat>,
    /// This node's record so far.
    pub(crate) cluster: Cluster,
    /// The nodes that are still there.
    pub(crate) members: BTreeMap<u32, Member>,
    /// How long to wait for a node that has not come, and for one whose heartbeat has stopped.
    arrival: Duration,
    silence: Duration,
    observer: Observer,
}

/// What a node says first.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) name: String,
    pub(super) host: String,
    /// Its proposal for the name of the run, which starts with the time.
    run: String,
}

impl Meeting {
    /// Makes sure that the nodes can meet in a folder, and does not wait for them.
    pub(crate) fn prepare(probe: &Probe, folder: &Path) -> Result<Self, String> {
        Self::among(probe, folder, Launch::from_environment()?)
    }

    fn among(probe: &Probe, folder: &Path, launch: Launch) -> Result<Self, String> {
        let private = folder::private(folder)
            .map_err(|error| format!("cannot meet in {}: {error}", folder.display()))?;
        Ok(Self {
            cluster: Cluster {
                node: launch.node,
                size: launch.size,
                name: Some(launch.name.clone()),
                ..Cluster::default()
            },
            launch,
            place: private.join("0"),
            private,
            heartbeat: None,
            members: BTreeMap::new(),
            arrival: probe.init_deadline,
            silence: (2 * probe.deadline).max(8 * BEAT),
            observer: probe.observer.clone(),
        })
    }

    pub(crate) fn node(&self) -> u32 {
        self.cluster.node
    }

    /// Waits for the others. A node for which this fails must leave no file and no report.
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
        self.members = self.gather(&self.place.join("hello"), &own, &everyone, self.arrival)?;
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
        allow_existing(fs::create_dir(self.place.join(&self.cluster.run)))
    }

    /// All that is known to be alike on the nodes of one launch.
    fn launch_name(&self) -> String {
        format!("{} {}", self.cluster.size, self.launch.id.as_deref().unwrap_or_default())
    }

    /// Takes this node's rank in the launch that is gathering, or begins a new one.
    fn join(&mut self) -> io::Result<()> {
        let (node, launch) = (self.node(), self.launch_name());
        let mut number = folder::numbers(&self.private).pop().unwrap_or(0);
        loop {
            self.place = self.private.join(number.to_string());
            let alive = self.place.join("alive");
            fs::create_dir_all(&alive)?;
            let others = || folder::numbers(&alive).into_iter().take(8).collect_vec();
            let before = self.beats(&others());
            let is_foreign = before
                .iter()
                .flatten()
                .any(|text| text.split_once('\n').is_some_and(|(theirs, _)| theirs != launch));
            let is_taken = alive.join(node.to_string()).exists();
            if is_taken && !is_foreign {
                self.record_duplicate_rank()?;
            }
            // A node that was not seen to live is as dead as one of an earlier launch.
            let start = Instant::now();
            while !before.is_empty()
                && self.beats(&others()) == before
                && start.elapsed() < 8 * BEAT
            {
                self.pause(Duration::from_millis(20))?;
            }
            if !before.is_empty() && self.beats(&others()) == before
                || self.place.join("closed").exists()
            {
                number += 1;
                continue;
            }
            if is_foreign {
                return Err(io::Error::new(
                    ErrorKind::AlreadyExists,
                    "another test is running in this folder; give each test its own",
                ));
            }
            let heartbeat = Heartbeat::start(alive.join(node.to_string()), launch.clone());
            if heartbeat.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
                self.record_duplicate_rank()?;
                let text = format!(
                    "rank {node} was started twice, or another test is running in this folder"
                );
                return Err(io::Error::new(ErrorKind::AlreadyExists, text));
            }
            self.heartbeat = Some(heartbeat?);
            return Ok(());
        }
    }

    fn record_duplicate_rank(&self) -> io::Result<()> {
        fs::create_dir_all(self.place.join("twice").join(self.node().to_string()))
    }

    /// The ranks that a second process has claimed so far.
    pub(crate) fn duplicate_ranks(&self) -> Vec<u32> {
        folder::numbers(&self.place.join("twice"))
    }

    fn beats(&self, nodes: &[u32]) -> Vec<Option<String>> {
        nodes
            .iter()
            .map(|node| fs::read_to_string(self.place.join("alive").join(node.to_string())).ok())
            .collect()
    }

    /// Posts a value, and gives those of all the nodes that are still there.
    pub(crate) fn agree<T: Serialize + DeserializeOwned>(
        &mut self,
        stage: &str,
        own: &T,
    ) -> io::Result<BTreeMap<u32, T>> {
        let folder = self.place.join(&self.cluster.run).join(stage);
        let all = self.gather(&folder, own, &self.members.keys().copied().collect(), self.silence);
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
    pub(super) fn raise(&self, flag: &str) {
        let _ = fs::write(self.place.join(&self.cluster.run).join(flag), "");
    }

    pub(super) fn is_raised(&self, flag: &str) -> bool {
        self.place.join(&self.cluster.run).join(flag).exists()
    }

    /// This node's record for its file. Only the first three nodes list the missing ones, so that
    /// the folder does not grow with the square of its nodes.
    pub(crate) fn record(&self) -> Cluster {
        let lists_them = self.members.keys().take(3).contains(&self.node());
        Cluster {
            missing: if lists_them { self.cluster.missing.clone() } else { BTreeMap::new() },
            ..self.cluster.clone()
        }
    }

    /// Waits until all have saved their files. The first node of those is given their ranks, and
    /// clears up.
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
        self.clear_up();
        Ok(Some(nodes))
    }

    /// Removes this launch's folder and those of earlier ones.
    fn clear_up(&mut self) {
        self.heartbeat = None;
        // On NFS, a folder stays while another node has a file open in it.
        let _ = fs::write(self.place.join("closed"), "");
        for place in folder::numbers(&self.private)
            .iter()
            .map(|number| self.private.join(number.to_string()))
        {
            let _ = fs::remove_dir_all(&place);
            if place == self.place {
                break;
            }
        }
        let _ = fs::remove_dir(&self.private);
    }

    /// Gives up on the nodes that have not posted once none of them has shown life for `patience`.
    fn gather<T: Serialize + DeserializeOwned>(
        &self,
        folder: &Path,
        own: &T,
        nodes: &BTreeSet<u32>,
        patience: Duration,
    ) -> io::Result<BTreeMap<u32, T>> {
        /// How long each node leaves the writing to the one before it.
        const TURN: Duration = Duration::from_millis(250);

        allow_existing(fs::create_dir(folder))?;
        draft(folder, own)?.persist(folder.join(self.node().to_string()))?;
        let (mut waited, mut due) = (Duration::ZERO, None);
        let (mut next_look, mut last_beats) = (BEAT, None);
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
            if waited >= next_look {
                let awaited = nodes.difference(&posted).copied().collect_vec();
                let beats = BTreeMap::from_iter(awaited.iter().copied().zip(self.beats(&awaited)));
                has_given_up = last_beats.as_ref().is_some_and(|last: &BTreeMap<_, _>| {
                    beats.iter().all(|(node, beat)| last.get(node) == Some(beat))
                });
                (next_look, last_beats) = (waited + patience, Some(beats));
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
            // Only the pauses count, so that a node which was frozen itself gives up on no other.
            let pause = (waited / 8).clamp(Duration::from_millis(10), BEAT);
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

/// The last node that leaves, as after Ctrl-C, clears up.
impl Drop for Meeting {
    fn drop(&mut self) {
        let Some(heartbeat) = self.heartbeat.take() else { return };
        // A node that was frozen may find the folder of a later launch in place of its own.
        if !self.cluster.run.is_empty() && !self.place.join(&self.cluster.run).exists() {
            return;
        }
        let _ = fs::remove_file(&heartbeat.path);
        if folder::numbers(&self.place.join("alive")).is_empty() {
            self.clear_up();
        }
    }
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
