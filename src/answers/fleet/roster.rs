//! The nodes of a fleet: their files, their names, and those that could not be read.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::answers::{Unknown, Weight};

/// A node's position in its roster.
pub(crate) type NodeId = usize;

/// The nodes of a fleet, with one entry for each. Other structures keep only the ids of identical
/// nodes.
pub(crate) struct Roster {
    files: Vec<PathBuf>,
    /// The folder to strip from a path to get the node's name. With `by_stem`, the extension is
    /// stripped too.
    folder: PathBuf,
    by_stem: bool,
    /// The host names of a cluster's nodes, whose files are named by node number.
    hosts: BTreeMap<NodeId, String>,
    /// How many nodes have each of those names.
    counts: BTreeMap<String, usize>,
    /// The nodes whose files could not be read, each with the cause.
    unreadable: BTreeMap<NodeId, String>,
    is_anonymous: bool,
}

impl Roster {
    /// Nodes that are named by their paths.
    pub(crate) fn of_files(files: Vec<PathBuf>) -> Self {
        Self {
            files,
            folder: PathBuf::new(),
            by_stem: false,
            hosts: BTreeMap::new(),
            counts: BTreeMap::new(),
            unreadable: BTreeMap::new(),
            is_anonymous: false,
        }
    }

    /// Nodes that are named by their files, without the extension if the names stay unique.
    pub(crate) fn of_folder(folder: &Path, files: Vec<PathBuf>) -> Self {
        let by_stem = files.iter().map(|file| (file.parent(), file.file_stem())).all_unique();
        Self { folder: folder.into(), by_stem, ..Self::of_files(files) }
    }

    /// The hosts that appear in one text, under the names that it gives them.
    pub(crate) fn of_hosts(hosts: impl Iterator<Item = String>) -> Self {
        Self::of_files(hosts.map(PathBuf::from).collect())
    }

    /// Names the nodes by their position, since a file is usually named after its host.
    pub(crate) fn anonymous(mut self) -> Self {
        self.unreadable.values_mut().for_each(|cause| *cause = "it could not be read".into());
        Self { is_anonymous: true, ..self }
    }

    pub(crate) fn files(&self) -> &[PathBuf] {
        &self.files
    }

    pub(crate) fn set_unreadable(&mut self, node: NodeId, cause: String) {
        self.unreadable.insert(node, cause);
    }

    /// How many files could be read.
    pub(crate) fn readable(&self) -> usize {
        self.files.len() - self.unreadable.len()
    }

    pub(crate) fn name(&self, node: NodeId) -> String {
        if self.is_anonymous {
            return format!("node-{node:03}");
        }
        let file = &self.files[node];
        let short = file.strip_prefix(&self.folder).unwrap_or(file);
        let short = if self.by_stem { &short.with_extension("") } else { short };
        match self.hosts.get(&node) {
            Some(host) if self.counts[host] == 1 => host.clone(),
            Some(host) => format!("{}@{host}", short.display()),
            None => short.display().to_string(),
        }
    }

    /// Its host name where that is known, and otherwise the name of its file.
    pub(crate) fn host(&self, node: NodeId) -> String {
        self.hosts.get(&node).cloned().unwrap_or_else(|| self.name(node))
    }

    /// The folder that contains a node's file.
    pub(super) fn folder_of(&self, node: NodeId) -> Option<&Path> {
        self.files[node].parent()
    }

    /// Adds a node whose file is missing. It was expected in the same folder as the file of
    /// `beside`.
    pub(super) fn add_absent(&mut self, beside: NodeId, file_name: &str) -> NodeId {
        self.files.push(self.files[beside].with_file_name(file_name));
        self.files.len() - 1
    }

    pub(super) fn set_host(&mut self, node: NodeId, host: Option<&String>) {
        if let Some(host) = host {
            self.hosts.insert(node, host.clone());
            *self.counts.entry(host.clone()).or_default() += 1;
        }
    }

    pub(crate) fn names(&self, nodes: &[NodeId]) -> impl Iterator<Item = String> {
        nodes.iter().map(|&node| self.name(node))
    }

    pub(crate) fn file(&self, node: NodeId) -> Cow<'_, str> {
        if self.is_anonymous { self.name(node).into() } else { self.files[node].to_string_lossy() }
    }

    /// The nodes whose files could not be read, each with the cause.
    pub(crate) fn unreadable(&self) -> impl ExactSizeIterator<Item = (NodeId, &str)> {
        self.unreadable.iter().map(|(&node, cause)| (node, cause.as_str()))
    }

    pub(crate) fn unknowns(&self) -> impl Iterator<Item = Unknown> {
        self.unreadable().map(|(node, cause)| {
            Unknown::gap("input", format!("{}: {cause}", self.file(node)))
                .weighing(Weight::UnreadableInput)
        })
    }
}
