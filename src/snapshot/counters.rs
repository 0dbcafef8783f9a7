//! The error counters of the links, around a live test.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::FunctionId;

/// One counter of one function. A file of `nvidia-smi` gives only `before`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Count {
    pub(crate) function: FunctionId,
    pub(crate) counter: Counter,
    pub(crate) before: u64,
    /// Null if it could not be read again.
    pub(crate) after: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Counter {
    /// The total of `aer_dev_correctable`.
    #[display("corrected PCIe errors")]
    AerCorrected,
    /// The totals of `aer_dev_nonfatal` and `aer_dev_fatal`.
    #[display("uncorrected PCIe errors")]
    AerUncorrected,
    /// From NVML.
    #[display("PCIe replays")]
    PcieReplays,
    /// From NVML: packets that arrived damaged, summed over a GPU's links.
    #[display("NVLink replays")]
    NvlinkReplays,
    /// From NVML: how often one of its links had to train again.
    #[display("NVLink recoveries")]
    NvlinkRecoveries,
}

impl Count {
    pub(crate) fn rise(self) -> u64 {
        self.after.map_or(0, |after| after.saturating_sub(self.before))
    }
}

impl Counter {
    pub(crate) fn is_nvlink(self) -> bool {
        matches!(self, Self::NvlinkReplays | Self::NvlinkRecoveries)
    }
}
