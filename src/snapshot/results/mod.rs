//! The results of moving data, whichever program moved it. Verdicts are derived from them later.

mod attempt;
mod cluster;
mod run;
mod timing;
mod unfinished;

use std::collections::BTreeMap;
use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{Fact, FunctionId, ParseBusIdError};
pub(crate) use attempt::{Attempt, Damage, Delivery, Shape, Way};
pub(crate) use cluster::{Absence, Cluster};
pub(crate) use run::{
    Carrier, Ending, Interface, NcclConnection, NcclLibrary, NcclSetting, NcclStep, Rank, Run,
    RunKind,
};
pub(crate) use timing::Timing;
pub(crate) use unfinished::{FailedStep, Failure, Skip, SkipReason, Step};

/// One GPU's access to one memory, and the result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Record {
    pub(crate) from: FunctionId,
    pub(crate) to: Memory,
    pub(crate) mechanism: Mechanism,
    pub(crate) program: Program,
    pub(crate) outcome: Trial,
}

/// Whose memory is accessed. A GPU's self-test accesses its own memory and the host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
pub(crate) enum Memory {
    #[display("host")]
    Host,
    Gpu(FunctionId),
}

/// The program that produced a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub(crate) enum Program {
    Topo,
    Nvbandwidth,
    #[display("p2pBandwidthLatencyTest")]
    P2pBandwidthLatencyTest,
    #[display("simpleP2P")]
    SimpleP2p,
}

/// How topo's own live test was run.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Live {
    /// The number of bytes that each read or write moved.
    pub(crate) buffer_bytes: u64,
    /// The NUMA node on which each GPU's host memory was allocated.
    pub(crate) host_nodes: BTreeMap<FunctionId, u32>,
    /// The GPUs that passed their self-test but were later left out of the test, each with the
    /// reason.
    pub(crate) withdrawn: BTreeMap<FunctionId, Skip>,
    /// Present if a soak was asked for.
    pub(crate) soak: Option<SoakTime>,
    /// The multicast test. It runs if CUDA claims multicast for GPUs whose NVLinks work.
    pub(crate) multicast: Option<Multicast>,
    /// With `--nccl`: the library that the runs used. It is unreadable if there was none to run.
    #[serde(default)]
    pub(crate) nccl: Fact<NcclLibrary>,
}

/// A test that creates and binds one multicast object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Multicast {
    pub(crate) gpus: Vec<FunctionId>,
    pub(crate) ending: Ending,
}

/// The requested and the actual duration of a soak test.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct SoakTime {
    pub(crate) asked_seconds: f64,
    pub(crate) seconds: f64,
    /// False if it was interrupted, or had nothing left to test.
    pub(crate) finished: bool,
}

/// How a GPU gets access to memory. Each mechanism takes a different path through the driver.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub(crate) enum Mechanism {
    /// Directly, within one process. Access to a peer needs `cuCtxEnablePeerAccess`, as in a
    /// program that uses several GPUs.
    InProcess,
    /// Without peer access: the driver copies through host memory, within one process.
    ThroughHost,
    /// `cuIpcOpenMemHandle`, as vLLM's own all-reduce does, and NCCL without cuMem.
    Ipc,
    /// A file descriptor from `cuMemExportToShareableHandle`, as NCCL does with cuMem.
    Export,
}

/// The transfers of one record. The JSON of `topo check` includes this unchanged, so its field
/// names are a stable interface.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Trial {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) ways: BTreeMap<Way, Attempt>,
    /// The reads and writes that were repeated while the other GPUs did the same.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) together: BTreeMap<Way, Attempt>,
    /// The reads and writes that were repeated while data crossed the same route in the other
    /// direction.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) both_directions: BTreeMap<Way, Attempt>,
    /// The test of atomics. It runs only if CUDA claims native atomics.
    pub(crate) atomics: Option<Delivery>,
    /// The test in which one running kernel sends messages to another. Each message is checked once
    /// its flag is seen. If the wait for a flag times out, there is no result.
    pub(crate) signals: Option<Delivery>,
    pub(crate) latency_ns: Option<f64>,
    /// What was wrong with the single reads that measure latency.
    pub(crate) latency_damage: Option<Damage>,
    pub(crate) soak: Option<Soak>,
    #[serde(rename = "mishap")]
    pub(crate) failed_step: Option<FailedStep>,
    /// Why it was not run, or not finished.
    pub(crate) skipped: Option<Skip>,
}

/// The transfers of a soak, each of which was checked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Soak {
    pub(crate) transfers: u64,
    /// How many of them gave wrong data or no result.
    pub(crate) failures: u64,
    /// The first failure of each kind of read or write.
    pub(crate) first_failures: BTreeMap<Way, Delivery>,
}

impl Mechanism {
    pub(crate) const DIRECT: [Self; 3] = [Self::InProcess, Self::Ipc, Self::Export];
    pub(crate) const ACROSS_PROCESSES: [Self; 2] = [Self::Ipc, Self::Export];
}

impl Trial {
    pub(crate) fn was_skipped(&self, reason: SkipReason) -> bool {
        self.skipped.as_ref().is_some_and(|skip| skip.reason == reason)
    }
    /// Whether it ran to its end, with the right data every time.
    pub(crate) fn passed(&self) -> bool {
        self.ways.values().any(Attempt::passed) && self.skipped.is_none() && !self.failed()
    }

    /// Whether it gave wrong data, hung or failed.
    pub(crate) fn failed(&self) -> bool {
        self.failed_step.is_some()
            || self.latency_damage.is_some()
            || self
                .deliveries()
                .any(|delivery| matches!(delivery, Delivery::Wrong(_) | Delivery::Failed(_)))
    }

    /// The faster engine's rate in one direction. One slow engine says more about the GPU than
    /// about the route.
    pub(crate) fn best_gb_per_s(&self, reading: bool) -> Option<f64> {
        let ways = self.ways.iter().filter(|(way, _)| way.is_read() == reading);
        ways.filter_map(|(_, attempt)| attempt.gb_per_s).reduce(f64::max)
    }

    /// The best rate of the slower direction.
    pub(crate) fn slower_gb_per_s(&self) -> Option<f64> {
        Some(self.best_gb_per_s(true)?.min(self.best_gb_per_s(false)?))
    }

    /// Whether the platform lacks its mechanism, which is neither a fault nor a gap in the test.
    pub(crate) fn is_unavailable(&self) -> bool {
        self.skipped.as_ref().is_some_and(|skip| skip.reason == SkipReason::Unavailable)
    }

    /// Each step that hung or failed.
    pub(crate) fn failures(&self) -> impl Iterator<Item = &Failure> {
        let transfers = self.deliveries().filter_map(|delivery| match delivery {
            Delivery::Failed(failure) => Some(failure),
            _ => None,
        });
        transfers.chain(self.failed_step.iter().map(|step| &step.failure))
    }

    /// The outcome of every recorded transfer.
    pub(crate) fn deliveries(&self) -> impl Iterator<Item = &Delivery> {
        let attempts = [&self.ways, &self.together, &self.both_directions];
        let attempts = attempts.into_iter().flat_map(BTreeMap::values);
        let soaked = self.soak.iter().flat_map(|soak| soak.first_failures.values());
        attempts
            .map(|attempt| &attempt.delivery)
            .chain(&self.atomics)
            .chain(&self.signals)
            .chain(soaked)
    }
}

impl From<Skip> for Trial {
    fn from(skip: Skip) -> Self {
        Self { skipped: Some(skip), ..Self::default() }
    }
}

impl FromStr for Memory {
    type Err = ParseBusIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "host" { Ok(Self::Host) } else { text.parse().map(Self::Gpu) }
    }
}

stored_as_text!(Memory, r"^(host|[0-9a-f]{4,8}:[0-9a-f]{2}:[01][0-9a-f]\.[0-7]|GPU[0-9]+)$");
