//! Finds the folder of the launch that a node belongs to, and shows there that the node is running.
//!
//! Each launch has a numbered folder. A node that starts joins the folder with the highest number,
//! or makes the next one if all heartbeats in that folder have stopped.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::folder::{self, HEARTBEAT_INTERVAL, Heartbeat};
use super::launcher::Launch;
use crate::probe::observer::Observer;

/// The folders and the heartbeat of one node in one launch.
pub(super) struct Attendance {
    pub(super) node: u32,
    /// Identifies the launch by the only values that are known to be equal on all its nodes: the
    /// number of nodes and the launcher's id.
    pub(super) launch: String,
    /// The folder that holds the numbered folders of all launches.
    pub(super) private: PathBuf,
    /// The numbered folder of this launch.
    pub(super) path: PathBuf,
    /// The folder for the stages of the test. Its name is known once the nodes have met, and no
    /// other launch has the same.
    pub(super) run: Option<PathBuf>,
    pub(super) observer: Observer,
    heartbeat: Option<Heartbeat>,
}

impl Attendance {
    pub(super) fn new(launch: &Launch, private: PathBuf, observer: Observer) -> Self {
        Self {
            node: launch.node,
            launch: format!("{} {}", launch.size, launch.id.as_deref().unwrap_or_default()),
            path: private.join("0"),
            private,
            run: None,
            observer,
            heartbeat: None,
        }
    }

    /// Claims this node's rank in the launch that is starting, or begins a new launch.
    pub(super) fn join(&mut self) -> io::Result<()> {
        let (node, launch) = (self.node, self.launch.clone());
        let mut number = folder::numbers(&self.private).pop().unwrap_or(0);
        loop {
            self.path = self.private.join(number.to_string());
            let alive = self.path.join("alive");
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
                || self.path.join("closed").exists()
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
        fs::create_dir_all(self.path.join("twice").join(self.node.to_string()))
    }

    /// The ranks that a second process has claimed so far.
    pub(super) fn duplicate_ranks(&self) -> Vec<u32> {
        folder::numbers(&self.path.join("twice"))
    }

    pub(super) fn heartbeats(&self, nodes: &[u32]) -> Vec<Option<String>> {
        nodes
            .iter()
            .map(|node| fs::read_to_string(self.path.join("alive").join(node.to_string())).ok())
            .collect()
    }

    /// Removes this launch's folder and those of earlier ones.
    pub(super) fn clean_up(&mut self) {
        self.heartbeat = None;
        // On NFS, a folder cannot be removed while another node has a file open in it, so mark it
        // as closed first.
        let _ = fs::write(self.path.join("closed"), "");
        for path in folder::numbers(&self.private)
            .iter()
            .map(|number| self.private.join(number.to_string()))
        {
            let _ = fs::remove_dir_all(&path);
            if path == self.path {
                break;
            }
        }
        let _ = fs::remove_dir(&self.private);
    }

    pub(super) fn pause(&self, time: Duration) -> io::Result<()> {
        thread::sleep(time);
        if self.observer.stopped() {
            Err(io::Error::new(ErrorKind::Interrupted, "interrupted"))
        } else {
            Ok(())
        }
    }
}

/// The last node to leave, for example after Ctrl-C, cleans up.
impl Drop for Attendance {
    fn drop(&mut self) {
        let Some(heartbeat) = self.heartbeat.take() else { return };
        // If this node was suspended, a later launch may have reused the folder's number.
        if self.run.as_ref().is_some_and(|run| !run.exists()) {
            return;
        }
        let _ = fs::remove_file(&heartbeat.path);
        if folder::numbers(&self.path.join("alive")).is_empty() {
            self.clean_up();
        }
    }
}
