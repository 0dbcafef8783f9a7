//! Why a step has no result: it failed, or it was not run.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A step that gave no result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) enum Failure {
    Hang {
        seconds: f64,
    },
    /// A call failed with CUDA's `code`, or the test process died.
    Error {
        code: Option<u32>,
        message: String,
    },
}

/// A failure outside the transfers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct FailedStep {
    pub(crate) step: Step,
    pub(crate) failure: Failure,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Step {
    #[strum(to_string = "opening the GPU")]
    Open,
    #[strum(to_string = "enabling peer access")]
    EnablePeer,
    #[strum(to_string = "measuring latency")]
    Latency,
    #[strum(to_string = "disabling peer access")]
    DisablePeer,
    /// A GPU fills its own memory.
    #[strum(to_string = "filling a buffer")]
    Fill,
    /// A writer reads back data that the owner did not get.
    #[strum(to_string = "reading back")]
    ReadBack,
    /// The owner makes a handle for another process.
    #[strum(to_string = "sharing the memory")]
    Share,
    #[strum(to_string = "mapping the memory")]
    Map,
    #[strum(to_string = "unmapping the memory")]
    Unmap,
}

/// Why something went untested.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Skip {
    pub(crate) reason: SkipReason,
    /// For people.
    pub(crate) detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(crate) enum SkipReason {
    Busy,
    Hidden,
    ExclusiveMode,
    OutOfMemory,
    NoPtxCompiler,
    ConfidentialComputing,
    Mig,
    NoCuda,
    Unusable,
    FailedControl,
    Wedged,
    TooManyHangs,
    Interrupted,
    NotRun,
    /// The platform lacks this way of sharing memory between processes.
    Unavailable,
    /// The pair had hung or failed within one process.
    EarlierFailure,
    /// The test ran short of descriptors or processes, or was killed from outside.
    RanShort,
    /// Other processes have used up the GPU's peers.
    TooManyPeers,
}

impl Skip {
    pub(crate) fn new(reason: SkipReason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hang { seconds } => write!(f, "no answer in {seconds} s"),
            Self::Error { message, .. } => f.write_str(message),
        }
    }
}
