//! The error counters of the links.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::FunctionId;

/// One error counter of one PCI function. Only a live test sets `after`.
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

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    Hash,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "kebab-case", const_into_str)]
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
    /// This and the following counters come from an RDMA device's sysfs files, summed over its
    /// ports.
    #[display("link-down events")]
    LinkDowned,
    #[display("link recoveries")]
    LinkErrorRecovery,
    #[display("symbol errors")]
    SymbolError,
    #[display("damaged packets")]
    PortRcvErrors,
    #[display("link integrity errors")]
    LocalLinkIntegrityErrors,
    #[display("buffer overruns")]
    ExcessiveBufferOverrunErrors,
}

impl Count {
    pub(crate) fn latest(self) -> u64 {
        self.after.unwrap_or(self.before)
    }

    pub(crate) fn rise(self) -> u64 {
        self.after.map_or(0, |after| after.saturating_sub(self.before))
    }
}

impl Counter {
    /// Each counter of an RDMA port, its file in `counters`, and by how much it may rise in an hour.
    /// The limits are those of NVIDIA's NVSentinel.
    pub(crate) const OF_A_NIC: [(Self, &'static str, u32); 6] = [
        (Self::LinkDowned, "link_downed", 0),
        (Self::LinkErrorRecovery, "link_error_recovery", 300),
        (Self::SymbolError, "symbol_error", 120),
        (Self::PortRcvErrors, "port_rcv_errors", 36_000),
        (Self::LocalLinkIntegrityErrors, "local_link_integrity_errors", 0),
        (Self::ExcessiveBufferOverrunErrors, "excessive_buffer_overrun_errors", 0),
    ];

    /// How much a NIC's counter may rise in `seconds`. A shorter time than a minute counts as a
    /// minute.
    pub(crate) fn tolerated_on_a_nic(self, seconds: f64) -> Option<u64> {
        let (.., per_hour) = Self::OF_A_NIC.into_iter().find(|&(counter, ..)| counter == self)?;
        Some((f64::from(per_hour) * seconds.max(60.0) / 3600.0) as u64)
    }

    /// The threshold at which a total of unknown age is suspicious. These are guesses: healthy
    /// links collect a few errors over months, while the bad links in public reports reach the
    /// counter's maximum of 65,535. In one survey of 5,760 NVLinks, the only link with any
    /// recoveries had 505, and it failed five days later.
    pub(crate) fn many(self) -> u64 {
        match self {
            Self::AerUncorrected => 10,
            Self::NvlinkRecoveries | Self::LinkDowned | Self::LinkErrorRecovery => 100,
            _ => 1000,
        }
    }

    pub(crate) fn is_nvlink(self) -> bool {
        matches!(self, Self::NvlinkReplays | Self::NvlinkRecoveries)
    }
}
