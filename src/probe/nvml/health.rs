//! Reads a GPU's own health records. This moves no data, so it is safe on a busy GPU too.

use std::thread;
use std::time::Duration;

use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper_sys::bindings::field_id as field;

use super::raw;
use super::watchdog::Calls;
use crate::snapshot::{Fact, Gpu, Indicator};

const FIELDS: [(Indicator, u32); 3] = [
    (Indicator::UncorrectedEcc, field::NVML_FI_DEV_ECC_DBE_VOL_TOTAL),
    (Indicator::RetirementPending, field::NVML_FI_DEV_RETIRED_PENDING),
    (Indicator::RecoveryAction, field::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION),
];

pub(super) fn read(calls: &Calls, device: &Device<'_>, gpu: &mut Gpu) {
    let value = |id: u32| calls.make("nvmlDeviceGetFieldValues", || raw::value(device, id));
    let sum = |ids: [u32; 2]| value(ids[0]).and_then(|one| value(ids[1]).map(|other| one + other));
    let health = &mut gpu.health;
    health.extend(FIELDS.map(|(indicator, id)| (indicator, value(id))));
    if health[&Indicator::RecoveryAction] == Fact::Absent {
        let flags =
            sum([field::NVML_FI_DEV_RESET_STATUS, field::NVML_FI_DEV_DRAIN_AND_RESET_STATUS]);
        health.insert(Indicator::ResetRequired, flags.map(|count| count.min(1)));
    }
    let rows = calls.make("nvmlDeviceGetRemappedRows", || raw::remapped_rows(device));
    let slowdowns = slowdowns(calls, device);
    let is_slowed_by =
        |reason: ThrottleReasons| slowdowns.clone().map(|all| all.contains(reason).into());
    health.extend([
        (Indicator::RemappedRows, rows.clone().map(|[count, ..]| count.into())),
        (Indicator::RemapPending, rows.clone().map(|[_, pending, _]| pending.into())),
        (Indicator::RemapFailed, rows.map(|[.., failed]| failed.into())),
        (
            Indicator::RetiredPages,
            sum([field::NVML_FI_DEV_RETIRED_SBE, field::NVML_FI_DEV_RETIRED_DBE]),
        ),
        (
            Indicator::SramThreshold,
            calls.make("nvmlDeviceGetSramEccErrorStatus", || raw::sram_threshold(device)),
        ),
        (
            Indicator::RepairPending,
            calls.make("nvmlDeviceGetRepairStatus", || raw::repair_pending(device)),
        ),
        (Indicator::ThermalSlowdown, is_slowed_by(ThrottleReasons::HW_THERMAL_SLOWDOWN)),
        (Indicator::PowerBrake, is_slowed_by(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN)),
    ]);
}

/// The active hardware slowdowns. A slowdown counts only if it is still active 200 ms later.
fn slowdowns(calls: &Calls, device: &Device<'_>) -> Fact<ThrottleReasons> {
    let serious = ThrottleReasons::HW_THERMAL_SLOWDOWN | ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN;
    let read = || {
        calls
            .make("nvmlDeviceGetCurrentClocksThrottleReasons", || device.current_throttle_reasons())
    };
    read().and_then(|first| {
        if !first.intersects(serious) {
            return Fact::Known(first);
        }
        thread::sleep(Duration::from_millis(200));
        read().map(|second| first & second)
    })
}
