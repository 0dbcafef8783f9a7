//! The answers, as plain data. Each says what it found, and what it could not tell.

pub(crate) mod check;
pub(crate) mod compare;
#[cfg(feature = "cli")]
pub(crate) mod diff;
pub(crate) mod drawing;
pub(crate) mod fleet;
pub(crate) mod matrix;
pub(crate) mod nccl;
pub(crate) mod pick;
pub(crate) mod query;
pub(crate) mod views;

use serde::Serialize;

use crate::snapshot::{Cause, Fact};
use crate::topology::{Device, Topology};

/// The result of a command, as plain data. The exit status follows from these two alone.
pub(crate) trait Answer {
    /// Whether it found a fault or a difference.
    fn found(&self) -> bool {
        false
    }

    /// What it could not tell.
    fn unknowns(&self) -> Vec<Unknown>;
}

/// Something that an answer could not tell.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Unknown {
    /// A stable word for programs, such as `nvlink`.
    pub(crate) topic: &'static str,
    /// A clause for people, with the reason.
    pub(crate) text: String,
    #[serde(rename = "incomplete", serialize_with = "as_flag")]
    pub(crate) weight: Weight,
}

/// What an unknown does to the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Weight {
    /// It is said, and fails nothing.
    Limit,
    /// The question went unanswered, so finding nothing is no pass.
    Gap,
    /// A gap in one node's file, which the files of all nodes fill.
    ForTheCluster,
    /// A gap in what is known of some GPUs, since the driver did not answer about them.
    OfSilentGpus,
    /// One of several files could not be read.
    UnreadableInput,
}

fn as_flag<S: serde::Serializer>(weight: &Weight, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(*weight > Weight::Limit)
}

impl Unknown {
    pub(crate) fn new(topic: &'static str, text: impl Into<String>, is_gap: bool) -> Self {
        Self { topic, text: text.into(), weight: if is_gap { Weight::Gap } else { Weight::Limit } }
    }
    /// What the source cannot hold, or the user ruled out. It is said, and fails nothing.
    pub(crate) fn limit(topic: &'static str, text: impl Into<String>) -> Self {
        Self::new(topic, text, false)
    }

    /// What was asked for, and could not be had.
    pub(crate) fn gap(topic: &'static str, text: impl Into<String>) -> Self {
        Self::new(topic, text, true)
    }

    pub(crate) fn weighing(self, weight: Weight) -> Self {
        Self { weight, ..self }
    }

    /// Whether the answer is incomplete because of it.
    pub(crate) fn is_gap(&self) -> bool {
        self.weight > Weight::Limit
    }

    /// What the file that the machine was read from leaves in doubt, as when it is cut off.
    pub(crate) fn of_source(topology: &Topology<'_>) -> Vec<Self> {
        topology.snapshot.origin.doubts.iter().map(|doubt| Self::gap("source", doubt)).collect()
    }

    /// Those of some GPUs about which the driver did not answer.
    pub(crate) fn of_silent<'a>(
        topology: &Topology<'_>,
        gpus: impl Iterator<Item = &'a Device>,
    ) -> Option<Self> {
        let silent: Vec<&Device> =
            gpus.filter(|gpu| topology.state(gpu).is_unresponsive()).collect();
        if silent.is_empty() {
            return None;
        }
        let names = Device::names(&silent);
        let gap = Self::gap("gpu", format!("the driver gave no full answer about {names}"));
        Some(gap.weighing(Weight::OfSilentGpus))
    }

    /// What any answer about a machine lacks, since a driver or a GPU did not answer.
    pub(crate) fn of_machine(topology: &Topology<'_>) -> Vec<Self> {
        let mut unknowns = Self::of_source(topology);
        let unplaced = topology.gpus().iter().filter(|gpu| !topology.is_placed(gpu));
        let unplaced: Vec<&Device> = unplaced.collect();
        if !unplaced.is_empty() {
            let gpus = Device::names(&unplaced);
            let text =
                format!("{gpus} cannot be found in sysfs, so PCIe labels and CPUs are unknown");
            unknowns.push(Self::limit("place", text));
        }
        match &topology.snapshot.nvml {
            Fact::Unreadable(error) => {
                let text = format!("{}, so NVLink is unknown", error.reason);
                let was_cut_short = matches!(error.cause, Cause::Timeout | Cause::Interrupted);
                unknowns.push(Self::new("nvml", text, was_cut_short));
            }
            Fact::Absent => {
                let text = "the NVIDIA driver is not loaded or NVML is not installed, so NVLink is unknown";
                unknowns.push(Self::limit("nvml", text));
            }
            Fact::NotCollected if is_unbound(topology) => {
                unknowns.push(Self::limit("nvml", "no GPU is bound to the nvidia driver"));
            }
            _ => {}
        }
        unknowns.extend(Self::of_silent(topology, topology.gpus().iter()));
        unknowns
    }
}

fn is_unbound(topology: &Topology<'_>) -> bool {
    let is_other =
        |id| topology.pci(id).driver.is_settled() && !topology.pci(id).has_nvidia_driver();
    topology.gpus_on_bus().next().is_some() && topology.gpus_on_bus().all(is_other)
}
