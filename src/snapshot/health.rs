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
    /// A memory channel or a processing cluster waits for a reset to be swapped for a spare one.
    RepairPending,
    UnrepairableMemory,
    SramThreshold,
    /// As NVML numbers it: 0 none, 1 reset, 2 reboot, 3 drain peer access, 4 drain and reset.
    RecoveryAction,
    /// What drivers before 570 have in place of the recovery action. They set it for few errors.
    ResetRequired,
    ThermalSlowdown,
    PowerBrake,
    /// `nvidia-smi` shows `ERR!` for its temperature, state, ECC or load.
    NotAnswering,
    /// It shows `ERR!` for its fan or its power.
    SensorFails,
}
