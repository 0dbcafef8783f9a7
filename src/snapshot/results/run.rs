//! Runs of NCCL: those that topo started, and those that a log describes.

use std::collections::BTreeMap;
use std::fmt;

use derive_more::Display;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Failure, Skip, Timing};
use crate::snapshot::{FunctionId, Line};
use crate::util::words::count;

/// How a rank's part in a run ended, or how a test of several GPUs at once ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) enum Ending {
    #[display("it passed")]
    Passed,
    /// It had not finished when another rank failed, or the input does not show how it ended.
    #[display("it did not finish")]
    #[default]
    Unfinished,
    #[display("{}", _0.detail)]
    Skipped(Skip),
    Failed(Failure),
    /// This number of 32-bit words was wrong on this GPU.
    #[display("{}", count(*words as usize, "wrong word"))]
    Wrong {
        gpu: FunctionId,
        words: u64,
    },
}

/// One run of NCCL, as far as this snapshot's input shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Run {
    pub(crate) kind: RunKind,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) setting: NcclSetting,
    /// How long NCCL took to start, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) start_seconds: Option<f64>,
    pub(crate) ranks: Vec<Rank>,
    /// How many ranks a log says that the job has. It may show only some of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) size: Option<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) timings: Vec<Timing>,
}

/// Who took part in a run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(crate) enum RunKind {
    /// This host's GPUs. The first such run has the caller's own variables, and any others look for
    /// a setting under which NCCL passes.
    Node,
    /// All the nodes of a cluster. Any later such run looks for a setting under which NCCL passes.
    Cluster,
    /// Each of this host's GPUs, paired with the GPU at the same position on the node that has this
    /// number.
    Pair(u32),
    /// Like `pair`, but each GPU is paired with a GPU at a different position (on another rail).
    Across(u32),
    /// Someone else's job, which is known from its log.
    Log,
}

/// One process of a run. For a log, an entry with neither a number nor a PID collects the lines
/// whose process is unknown.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Rank {
    pub(crate) number: Option<u32>,
    /// The host name, if a log gives it.
    pub(crate) host: Option<String>,
    pub(crate) pid: Option<u32>,
    /// Whether NCCL finished initialising. It is present only if the log shows that initialisation
    /// began.
    pub(crate) has_started: Option<bool>,
    /// The release of NCCL, such as `2.28.9`. In a log, this and the next three fields are stored
    /// with the first rank of each host.
    pub(crate) version: Option<String>,
    /// The variables that NCCL says it has read.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) variables: BTreeMap<String, String>,
    /// What NCCL calls the network that it chose, such as `IB` or `Socket`.
    pub(crate) network: Option<String>,
    /// The network interfaces that NCCL has found. NCCL bootstraps over the first one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) interfaces: Vec<Interface>,
    pub(crate) gpu: Option<FunctionId>,
    /// The last step of topo's test that it began.
    pub(crate) step: Option<NcclStep>,
    pub(crate) ending: Ending,
    /// Its warnings and errors, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) log_lines: Vec<Line>,
    /// How NCCL says that it connected this rank to others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) connections: Vec<NcclConnection>,
    pub(crate) carrier: Option<Carrier>,
    /// The NICs that NCCL says it used.
    pub(crate) nic: Option<String>,
    /// The bus bandwidth of the large all-reduce, calculated as nccl-tests does.
    pub(crate) bus_gb_per_s: Option<f64>,
}

/// A network interface with one of its addresses.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Interface {
    pub(crate) name: String,
    pub(crate) address: String,
    /// The MTU. It is known only if topo ran on the host, because logs do not show it.
    pub(crate) mtu: Option<u32>,
}

/// How data went between nodes. The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Carrier {
    #[display("NVLink")]
    Nvlink,
    #[display("GPUDirect RDMA")]
    GpudirectRdma,
    #[display("RDMA through host memory")]
    HostMemory,
    #[display("TCP")]
    Tcp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct NcclLibrary {
    pub(crate) path: String,
    /// As `ncclGetVersion` gives it: 23207 is 2.32.7.
    pub(crate) version: u32,
}

/// Variables that override the caller's environment. A null value unsets the variable.
pub(crate) type NcclSetting = BTreeMap<String, Option<String>>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub(crate) enum NcclStep {
    Start,
    AllReduce,
    AllGather,
    #[display("send/receive")]
    SendReceive,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct NcclConnection {
    /// The sending rank.
    pub(crate) from: usize,
    pub(crate) to: usize,
    /// Such as `P2P/CUMEM`, `SHM/direct` or `NET/Socket`.
    pub(crate) via: String,
}

impl Ending {
    pub(crate) fn is_fault(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::Wrong { .. })
    }
}

impl Rank {
    pub(crate) fn new(ending: Ending) -> Self {
        Self { ending, ..Self::default() }
    }

    pub(crate) fn passed(&self) -> bool {
        self.ending == Ending::Passed
    }

    /// How much the rank's ending reveals about the cause of a failure. A rank that waits for
    /// another rank, or that reports another rank's error, is only a victim and weighs less.
    pub(crate) fn weight(&self) -> u8 {
        match &self.ending {
            Ending::Passed => 0,
            Ending::Unfinished => 1,
            Ending::Failed(Failure::Hang { .. }) => 2,
            Ending::Failed(Failure::Error { message, .. }) if message.contains("error 6 (") => 3,
            Ending::Skipped(_) => 4,
            Ending::Failed(_) | Ending::Wrong { .. } => 5,
        }
    }
}

impl Run {
    pub(crate) fn new(kind: RunKind, ranks: Vec<Rank>) -> Self {
        Self {
            kind,
            setting: NcclSetting::new(),
            start_seconds: None,
            ranks,
            size: None,
            timings: Vec::new(),
        }
    }

    /// The ranks whose ending reveals the most about why the run ended.
    pub(crate) fn most_informative_ranks(&self) -> impl Iterator<Item = &Rank> {
        let most = self.ranks.iter().map(Rank::weight).max();
        self.ranks.iter().filter(move |rank| Some(rank.weight()) == most)
    }

    pub(crate) fn ending(&self) -> &Ending {
        self.most_informative_ranks().next().map_or(&Ending::Unfinished, |rank| &rank.ending)
    }

    pub(crate) fn passed(&self) -> bool {
        *self.ending() == Ending::Passed
    }

    /// Each distinct warning or error line. The lines of the ranks that failed come first.
    pub(crate) fn log_lines(&self) -> impl Iterator<Item = &Line> {
        let ranks = self.most_informative_ranks().chain(&self.ranks);
        ranks.flat_map(|rank| &rank.log_lines).unique_by(|line| &line.text)
    }

    pub(crate) fn connections(&self) -> impl Iterator<Item = &NcclConnection> {
        self.ranks.iter().flat_map(|rank| &rank.connections).sorted().dedup()
    }

    pub(crate) fn bus_gb_per_s(&self) -> Option<f64> {
        self.ranks.iter().filter_map(|rank| rank.bus_gb_per_s).reduce(f64::max)
    }

    pub(crate) fn partner(&self) -> Option<u32> {
        if let RunKind::Pair(node) = self.kind { Some(node) } else { None }
    }
}

impl NcclLibrary {
    /// Such as `2.28.9`.
    pub(crate) fn release(&self) -> String {
        let version = self.version;
        // Up to NCCL 2.8, the version code has one digit fewer.
        let major = if version < 10_000 { 1000 } else { 10_000 };
        format!("{}.{}.{}", version / major, version % major / 100, version % 100)
    }
}

impl fmt::Display for NcclLibrary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NCCL {} ({})", self.release(), self.path)
    }
}
