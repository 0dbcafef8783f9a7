//! What a GPU records of its own health.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Fact;

/// The readings that were taken. A flag is 0 or 1.
pub(crate) type Health = BTreeMap<Indicator, Fact<u64>>;

/// One count or flag of a GPU's health.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub(crate) enum Indicator {
    /// The uncorrected ECC errors since the driver was loaded, which `nvidia-smi` calls volatile.
    UncorrectedEcc,
    /// The rows that were remapped after uncorrected errors, in the GPU's lifetime.
    RemappedRows,
    RemapPending,
    RemapFailed,
    /// The pages that were retired for any cause. GPUs before Ampere do that in place of remapping.
    RetiredPages,
    RetirementPending,
    /// A memory channel or a processing cluster will be replaced by a spare at the next reset.
    RepairPending,
    UnrepairableMemory,
    SramThreshold,
    /// As NVML numbers it: 0 none, 1 reset, 2 reboot, 3 drain peer access, 4 drain and reset.
    RecoveryAction,
    /// Drivers before 570 report this instead of a recovery action. They set it for only a few
    /// errors.
    ResetRequired,
    ThermalSlowdown,
    PowerBrake,
    /// `nvidia-smi` shows `ERR!` for its temperature, state, ECC or load.
    NotAnswering,
    /// `nvidia-smi` shows `ERR!` for the GPU's fan or power.
    SensorFails,
}
