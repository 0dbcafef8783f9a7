//! The files of a fleet, and how they are read on every core.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rayon::prelude::*;

use crate::answers::Unknown;

/// A node's position in its roster.
pub(crate) type NodeId = usize;

/// How many nodes, from all over the fleet, are read first.
const SAMPLE: usize = 64;

/// The nodes of a fleet. Nothing else grows with the number of those that are alike.
pub(crate) struct Roster {
    files: Vec<PathBuf>,
    /// What is left out of a node's name: the folder, and whether the extension too.
    folder: PathBuf,
    by_stem: bool,
    /// The host names of a cluster's nodes, whose files are named by rank.
    hosts: BTreeMap<NodeId, String>,
    /// Each with the cause.
    unreadable: BTreeMap<NodeId, String>,
}

impl Roster {
    /// Nodes that are named by their paths.
    pub(crate) fn of_files(files: Vec<PathBuf>) -> Self {
        Self {
            files,
            folder: PathBuf::new(),
            by_stem: false,
            hosts: BTreeMap::new(),
            unreadable: BTreeMap::new(),
        }
    }

    /// Nodes that are named by their files, without the extension if that still tells them apart.
    pub(crate) fn of_folder(folder: &Path, files: Vec<PathBuf>) -> Self {
        let by_stem = files.iter().map(|file| (file.parent(), file.file_stem())).all_unique();
        Self { folder: folder.into(), by_stem, ..Self::of_files(files) }
    }

    /// Examines every file, and hands over the results batch by batch, so that few are held at once.
    /// Their order does not depend on the number of cores.
    pub(crate) fn read<T: Send>(
        &mut self,
        examine: impl Fn(&Path) -> Result<T, String> + Sync,
        mut take: impl FnMut(Vec<(NodeId, T)>),
    ) {
        let count = self.files.len();
        let stride = count.div_ceil(SAMPLE).max(1);
        let mut order = (0..stride).flat_map(|start| (start..count).step_by(stride)).peekable();
        let mut size = count.div_ceil(stride);
        while order.peek().is_some() {
            let batch = order.by_ref().take(size).collect_vec();
            let results: Vec<Result<T, String>> =
                batch.par_iter().map(|&node| examine(&self.files[node])).collect();
            let mut read = Vec::new();
            for (node, result) in batch.into_iter().zip(results) {
                match result {
                    Ok(value) => read.push((node, value)),
                    Err(cause) => _ = self.unreadable.insert(node, cause),
                }
            }
            take(read);
            size = SAMPLE.max(4 * rayon::current_num_threads());
        }
    }

    /// How many files could be read.
    pub(crate) fn readable(&self) -> usize {
        self.files.len() - self.unreadable.len()
    }

    pub(crate) fn name(&self, node: NodeId) -> String {
        let file = &self.files[node];
        let short = file.strip_prefix(&self.folder).unwrap_or(file);
        let short = if self.by_stem { &short.with_extension("") } else { short };
        match self.hosts.get(&node) {
            Some(host) => format!("{}@{host}", short.display()),
            None => short.display().to_string(),
        }
    }

    /// The folder in which a node's file lies.
    pub(super) fn folder_of(&self, node: NodeId) -> Option<&Path> {
        self.files[node].parent()
    }

    /// Adds a node whose file should have lain beside another's.
    pub(super) fn add_absent(&mut self, beside: NodeId, file_name: &str) -> NodeId {
        self.files.push(self.files[beside].with_file_name(file_name));
        self.files.len() - 1
    }

    pub(super) fn set_host(&mut self, node: NodeId, host: Option<&String>) {
        self.hosts.extend(host.map(|host| (node, host.clone())));
    }

    pub(crate) fn names(&self, nodes: &[NodeId]) -> impl Iterator<Item = String> {
        nodes.iter().map(|&node| self.name(node))
    }

    pub(crate) fn file(&self, node: NodeId) -> Cow<'_, str> {
        self.files[node].to_string_lossy()
    }

    /// The nodes whose files could not be read, each with the cause.
    pub(crate) fn unreadable(&self) -> impl ExactSizeIterator<Item = (NodeId, &str)> {
        self.unreadable.iter().map(|(&node, cause)| (node, cause.as_str()))
    }

    pub(crate) fn unknowns(&self) -> impl Iterator<Item = Unknown> {
        self.unreadable().map(|(node, cause)| {
            Unknown::gap(Unknown::UNREADABLE_INPUT, format!("{}: {cause}", self.file(node)))
        })
    }
}

impl Unknown {
    /// The topic of one file among several that could not be read.
    pub(crate) const UNREADABLE_INPUT: &str = "input";
}
