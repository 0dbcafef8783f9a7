//! The tests in which several GPUs take part at once.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Failure, Skip};
use crate::snapshot::FunctionId;

/// How such a test ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) enum Ending {
    Passed,
    Skipped(Skip),
    Failed(Failure),
    /// So many words were wrong on this GPU.
    Wrong {
        gpu: FunctionId,
        words: u64,
    },
}

/// The making and binding of one multicast object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Multicast {
    pub(crate) gpus: Vec<FunctionId>,
    pub(crate) ending: Ending,
}

/// A run of the real NCCL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct NcclTest {
    pub(crate) library: NcclLibrary,
    /// The GPU of each rank.
    pub(crate) ranks: Vec<FunctionId>,
    /// The first is under the caller's own variables. Any others look for a setting that passes.
    pub(crate) runs: Vec<NcclRun>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct NcclLibrary {
    pub(crate) path: String,
    /// As `ncclGetVersion` gives it: 23207 is 2.32.7.
    pub(crate) version: u32,
}

/// Variables that are laid over the caller's.
pub(crate) type NcclSetting = BTreeMap<String, String>;

/// NCCL under one setting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct NcclRun {
    pub(crate) setting: NcclSetting,
    /// The last step that it began.
    pub(crate) step: NcclStep,
    pub(crate) ending: Ending,
    /// NCCL's warnings, if it did not pass.
    pub(crate) said: Vec<String>,
    /// How NCCL says that it connected the ranks.
    pub(crate) connections: Vec<NcclConnection>,
    /// Of the large all-reduce, as nccl-tests reckons it.
    pub(crate) bus_gb_per_s: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(crate) enum NcclStep {
    Start,
    AllReduce,
    AllGather,
    SendReceive,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct NcclConnection {
    /// A rank.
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

impl NcclRun {
    pub(crate) fn new(setting: NcclSetting, ending: Ending) -> Self {
        let (said, connections) = Default::default();
        Self { setting, step: NcclStep::Start, ending, said, connections, bus_gb_per_s: None }
    }

    pub(crate) fn passed(&self) -> bool {
        self.ending == Ending::Passed
    }

    /// Its setting, as it is typed.
    pub(crate) fn variables(&self) -> String {
        itertools::join(self.setting.iter().map(|(name, value)| format!("{name}={value}")), " ")
    }
}

impl NcclTest {
    /// The run that passed with the narrowest setting.
    pub(crate) fn best(&self) -> Option<&NcclRun> {
        self.runs.iter().rfind(|run| run.passed())
    }
}

impl fmt::Display for NcclLibrary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Up to 2.8 the code had a digit less.
        let major = if self.version < 10_000 { 1000 } else { 10_000 };
        let Self { path, version } = self;
        write!(f, "NCCL {}.{}.{} ({path})", version / major, version % major / 100, version % 100)
    }
}

impl fmt::Display for NcclStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Start => "start",
            Self::AllReduce => "all-reduce",
            Self::AllGather => "all-gather",
            Self::SendReceive => "send/receive",
        })
    }
}
