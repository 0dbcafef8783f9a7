//! Where a snapshot came from, and when.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{Fact, FunctionId, IdSet};

/// Where a snapshot came from, and when.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Origin {
    pub(crate) sources: Fact<Vec<Source>>,
    /// When the machine was read, in UTC: `2026-12-25T03:00:00Z`.
    pub(crate) taken: Fact<String>,
    /// The time that another tool's text gives. It is the machine's local time, in any form.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) local_time: Option<String>,
    /// Messages that say where the input files were cut off or contradict each other.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) doubts: Vec<String>,
    /// Messages about things that the input shows but that could not be used, such as an error that
    /// belongs to no known device, or a second reading. A check cannot pass while there are any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) fragments: Vec<String>,
    /// The GPUs that the input shows as lost, but that cannot be matched to any of the listed GPUs.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) lost: BTreeSet<FunctionId>,
    /// Whether an input uses CUDA's GPU numbers without any PCI addresses. They are then assumed to
    /// equal the numbers of `nvidia-smi`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) order_assumed: bool,
    /// If the tree was inferred from a matrix: what each row says beyond that tree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) inferred: Option<BTreeMap<FunctionId, MatrixRow>>,
}

/// What a row of a matrix says that an inferred tree cannot hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct MatrixRow {
    pub(crate) cpus: Fact<IdSet>,
    pub(crate) numa_nodes: Fact<IdSet>,
    /// The devices for which this row shows no PCIe label. The inferred tree's label for those
    /// pairs is only a guess.
    pub(crate) open: BTreeSet<FunctionId>,
}

/// Something that facts were read from. Where two sources disagree, the one listed first here wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub(crate) enum Source {
    /// `/sys` and `/proc` of the machine that topo ran on.
    Sysfs,
    /// `sys` and `proc` under the folder given with `--sysroot`.
    #[display("sysfs")]
    Sysroot,
    /// The drivers of the machine that topo ran on.
    #[display("the driver")]
    Drivers,
    /// The XML of `lstopo`.
    #[display("hwloc's XML")]
    Hwloc,
    /// The log of `nvidia-bug-report.sh`.
    #[display("the bug report")]
    BugReport,
    /// The output of `lspci`.
    Lspci,
    /// A topology file of NCCL.
    #[display("NCCL's topology")]
    Nccl,
    /// The output of `nvidia-smi -q`.
    #[display("`nvidia-smi -q`")]
    SmiQuery,
    /// The table that `nvidia-smi` prints when it is given no option.
    #[display("the table from nvidia-smi")]
    SmiTable,
    /// The output of `nvidia-smi nvlink`.
    #[display("`nvidia-smi nvlink`")]
    SmiNvlink,
    /// The output of `nvidia-smi topo -m` or `-mp`.
    #[display("the matrix")]
    SmiMatrix,
    /// The output of `nvidia-smi topo -p2p`.
    #[display("`nvidia-smi topo -p2p`")]
    SmiP2p,
    /// The report of `collect_env`, or of `lscpu`.
    #[display("the environment report")]
    Environment,
    /// The output of one of NVIDIA's test programs, as are the three below.
    Nvbandwidth,
    #[display("p2pBandwidthLatencyTest")]
    P2pBandwidthLatencyTest,
    #[display("simpleP2P")]
    SimpleP2p,
    #[display("topologyQuery")]
    TopologyQuery,
    /// An error of `nvidia-smi`.
    #[display("an error message from nvidia-smi")]
    SmiError,
    /// Lines of the kernel's log.
    #[display("the kernel's log")]
    KernelLog,
    /// Lines that NCCL or another program logged.
    #[display("log lines")]
    ProgramLog,
}

impl Source {
    /// Whether it is a program that numbers GPUs as CUDA does.
    pub(crate) fn runs_on_cuda(self) -> bool {
        matches!(
            self,
            Self::Nvbandwidth
                | Self::P2pBandwidthLatencyTest
                | Self::SimpleP2p
                | Self::TopologyQuery
        )
    }
}

impl Origin {
    /// The origin of what is being read at this moment.
    pub(crate) fn now(sources: Vec<Source>) -> Self {
        let taken = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        Self { sources: Fact::Known(sources), taken: Fact::Known(taken), ..Self::default() }
    }

    /// The origin of what another tool wrote, at a time that is unknown.
    pub(crate) fn imported(source: Source) -> Self {
        Self { sources: Fact::Known(vec![source]), ..Self::default() }
    }

    /// Whether topo read the machine itself, rather than other tools' text.
    pub(crate) fn has_sysfs(&self) -> bool {
        self.has(Source::Sysfs) || self.has(Source::Sysroot)
    }

    pub(crate) fn has(&self, source: Source) -> bool {
        self.sources.items().contains(&source)
    }

    /// Whether the tree was inferred from a matrix that shows no PCIe label for a pair.
    pub(crate) fn leaves_open(&self, a: FunctionId, b: FunctionId) -> bool {
        let Some(rows) = &self.inferred else { return false };
        let names = |own, other| rows.get(&own).is_some_and(|row| row.open.contains(&other));
        names(a, b) || names(b, a)
    }
}
