//! The `nccl` lines: what goes wrong in NCCL, and which variables are workarounds for it.

use std::env;
use std::fs::File;

use super::line::{Line, flag, number};
use crate::process::folder;

pub struct NcclFault {
    pub trouble: Trouble,
    call: String,
    rank: usize,
    /// If set, the fault affects every rank of this node in a test between nodes.
    node: Option<usize>,
    gpu: Option<usize>,
    once: bool,
    pub says: Option<String>,
    /// How long a slow call takes.
    pub ms: u64,
    /// The bus bandwidth of a large all-reduce.
    pub gbps: Option<f64>,
    /// The network interfaces that NCCL logs, separated by commas.
    pub interfaces: Option<String>,
    /// The fault occurs only if this variable is set.
    only_with: Option<String>,
    /// The workarounds. The fault does not occur if any of these variables has the given value.
    unless: Vec<(String, String)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Trouble {
    Hang,
    Error,
    Crash,
    Wrong,
    Slow,
    Tcp,
    Rate,
}

impl NcclFault {
    pub(super) fn parse(line: &Line<'_>) -> Self {
        let trouble = match line.word(1) {
            "hang" => Trouble::Hang,
            "error" => Trouble::Error,
            "crash" => Trouble::Crash,
            "wrong" => Trouble::Wrong,
            "slow" => Trouble::Slow,
            "tcp" => Trouble::Tcp,
            "rate" => Trouble::Rate,
            word => line.reject(word),
        };
        let variables = line.options.iter().filter(|(key, _)| key.starts_with("NCCL_"));
        Self {
            trouble,
            call: line.option("in").unwrap_or("ncclAllReduce").into(),
            rank: line.option("rank").map_or(0, number),
            node: line.option("node").map(number),
            gpu: line.option("gpu").map(number),
            ms: line.option("ms").map_or(100, number),
            gbps: line.option("gbps").map(number),
            interfaces: line.option("interfaces").map(String::from),
            only_with: line.option("with").map(String::from),
            once: line.option("once").is_some_and(flag),
            says: line.option("says").map(|words| words.replace('_', " ")),
            unless: variables.map(|&(name, value)| (name.into(), value.into())).collect(),
        }
    }

    pub fn strikes(&self, call: &str, rank: usize, gpu: usize) -> bool {
        let is_set =
            |(name, value): &(String, String)| env::var(name).is_ok_and(|own| own == *value);
        let is_spent = || self.once && File::create_new(folder().join("nccl-struck")).is_err();
        let is_here = if self.node.is_some() { self.node == node() } else { self.rank == rank };
        self.call == call
            && is_here
            && self.gpu.is_none_or(|own| own == gpu)
            && self.only_with.as_ref().is_none_or(|name| env::var_os(name).is_some())
            && !self.unless.iter().any(is_set)
            && !is_spent()
    }
}

/// This node's number, from the end of `NCCL_HOSTID`, in a test between nodes.
pub fn node() -> Option<usize> {
    env::var("NCCL_HOSTID").ok()?.strip_prefix("topo-node-")?.parse().ok()
}
