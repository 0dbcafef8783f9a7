//! The results of the commands, as plain data. Each says what it found and what stayed unknown.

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

/// The result of a command, as plain data. These two methods alone decide the exit status.
pub(crate) trait Answer {
    /// Whether it found a fault or a difference.
    fn found(&self) -> bool {
        false
    }

    /// What the command could not find out.
    fn unknowns(&self) -> Vec<Unknown>;
}

/// Something that a command could not find out.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Unknown {
    /// A stable word for programs, such as `nvlink`.
    pub(crate) topic: &'static str,
    /// The text for people, with the reason. It has no final full stop, so that it fits in a
    /// sentence.
    pub(crate) text: String,
    #[serde(rename = "incomplete", serialize_with = "as_flag")]
    pub(crate) weight: Weight,
}

/// How an unknown affects the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Weight {
    /// It is reported, but the answer still counts as complete.
    Limit,
    /// The question was not answered, so finding no fault does not count as a pass.
    Gap,
    /// A gap in one node's file that closes when the files of all nodes are checked together.
    ForTheCluster,
    /// A gap in the facts about some GPUs, because the driver did not answer queries about them.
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
    /// Something that the source cannot contain, or that the user excluded. It is reported, but the
    /// answer still counts as complete.
    pub(crate) fn limit(topic: &'static str, text: impl Into<String>) -> Self {
        Self::new(topic, text, false)
    }

    /// Something that was asked for and could not be found out. It makes the answer incomplete.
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

    /// The gaps that come from the input file itself, for example because it is cut off.
    pub(crate) fn of_source(topology: &Topology<'_>) -> Vec<Self> {
        topology.snapshot.origin.doubts.iter().map(|doubt| Self::gap("source", doubt)).collect()
    }

    /// A gap that names those of `gpus` about which the driver did not answer, if there are any.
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
        let gap = Self::gap("gpu", format!("the driver did not answer every query about {names}"));
        Some(gap.weighing(Weight::OfSilentGpus))
    }

    /// The unknowns that every answer about this machine has, for example because the driver or a
    /// GPU did not answer.
    pub(crate) fn of_machine(topology: &Topology<'_>) -> Vec<Self> {
        let mut unknowns = Self::of_source(topology);
        let unplaced = topology.gpus().iter().filter(|gpu| !topology.is_placed(gpu));
        let unplaced: Vec<&Device> = unplaced.collect();
        if !unplaced.is_empty() {
            let gpus = Device::names(&unplaced);
            let text = format!(
                "{gpus} cannot be found in sysfs, so the PCIe labels and the CPU affinity are \
                 unknown"
            );
            unknowns.push(Self::limit("place", text));
        }
        match &topology.snapshot.nvml {
            Fact::Unreadable(error) => {
                let text = format!("{}, so NVLink is unknown", error.reason);
                let was_cut_short = matches!(error.cause, Cause::Timeout | Cause::Interrupted);
                unknowns.push(Self::new("nvml", text, was_cut_short));
            }
            Fact::Absent => {
                let text = "the NVIDIA driver is not loaded or NVML is not installed, so NVLink \
                    is unknown";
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
