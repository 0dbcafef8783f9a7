//! Why a step has no result: it failed, or it was not run.

use derive_more::Display;
use serde::{Deserialize, Serialize};

/// A step that gave no result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) enum Failure {
    #[display("no answer in {seconds} s")]
    Hang { seconds: f64 },
    /// A call failed with CUDA's `code`, or the test process died.
    #[display("{message}")]
    Error { code: Option<u32>, message: String },
}

/// A failure outside the transfers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct FailedStep {
    pub(crate) step: Step,
    pub(crate) failure: Failure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Step {
    #[display("opening the GPU")]
    Open,
    #[display("enabling peer access")]
    EnablePeer,
    #[display("measuring latency")]
    Latency,
    #[display("disabling peer access")]
    DisablePeer,
    /// A GPU fills its own memory.
    #[display("filling a buffer")]
    Fill,
    /// A writer reads back data that the owner did not get.
    #[display("reading back")]
    ReadBack,
    /// The owner makes a handle for another process.
    #[display("sharing the memory")]
    Share,
    #[display("mapping the memory")]
    Map,
    #[display("unmapping the memory")]
    Unmap,
}

/// Why something went untested.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Skip {
    pub(crate) reason: SkipReason,
    /// A message for people.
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
    #[serde(rename = "failed-control")]
    FailedSelfTest,
    #[serde(rename = "wedged")]
    DidNotRecover,
    TooManyHangs,
    Interrupted,
    NotRun,
    /// The platform lacks this mechanism for sharing memory between processes.
    Unavailable,
    /// The pair had hung or failed within one process.
    EarlierFailure,
    /// The test ran out of file descriptors or processes, or was killed from outside.
    #[serde(rename = "ran-short")]
    OutOfResources,
    /// Other processes have used up the GPU's peer connections.
    TooManyPeers,
}

impl Skip {
    pub(crate) fn new(reason: SkipReason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }
}
