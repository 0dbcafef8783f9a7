//! What NVML says of a GPU's health.

use std::sync::atomic::Ordering::Relaxed;

use nvml_wrapper_sys::bindings::{self as sys, field_id};

use super::{Handle, NOT_SUPPORTED, Result, ask, expect_version, put};
use crate::machine::{Gpu, Health};

const NO_PERMISSION: u32 = 4;

fn health(gpu: &Gpu) -> Result<&Health> {
    let health = &gpu.reports.health;
    health.error.map_or(Ok(health), Err)
}

pub(super) fn field(gpu: &Gpu, id: u32) -> Result<u32> {
    match id {
        field_id::NVML_FI_DEV_ECC_DBE_VOL_TOTAL => Ok(health(gpu)?.uncorrected),
        field_id::NVML_FI_DEV_RETIRED_SBE => health(gpu)?.retired.ok_or(NOT_SUPPORTED),
        field_id::NVML_FI_DEV_RETIRED_DBE => health(gpu)?.retired.map(|_| 0).ok_or(NOT_SUPPORTED),
        field_id::NVML_FI_DEV_RETIRED_PENDING => {
            let health = health(gpu)?;
            health.retired.map(|_| health.is_pending.into()).ok_or(NOT_SUPPORTED)
        }
        field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION => health(gpu)?.recovery.ok_or(NOT_SUPPORTED),
        _ => Err(NOT_SUPPORTED),
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetRemappedRows(
    handle: Handle,
    corrected: &mut u32,
    uncorrected: &mut u32,
    pending: &mut u32,
    failed: &mut u32,
) -> u32 {
    ask("nvmlDeviceGetRemappedRows", handle, |gpu| {
        let health =
            Some(health(gpu)?).filter(|health| health.retired.is_none()).ok_or(NOT_SUPPORTED)?;
        (*corrected, *uncorrected) = (0, health.remapped);
        (*pending, *failed) = (health.is_pending.into(), health.has_failed.into());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetSramEccErrorStatus(
    handle: Handle,
    status: &mut sys::nvmlEccSramErrorStatus_v1_t,
) -> u32 {
    ask("nvmlDeviceGetSramEccErrorStatus", handle, |gpu| {
        expect_version::<sys::nvmlEccSramErrorStatus_v1_t>(status.version, 1)?;
        let health =
            Some(health(gpu)?).filter(|health| !health.is_sram_denied).ok_or(NO_PERMISSION)?;
        put(&mut status.bThresholdExceeded, health.is_over_sram_threshold.into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetRepairStatus(
    handle: Handle,
    status: &mut sys::nvmlRepairStatus_v1_t,
) -> u32 {
    ask("nvmlDeviceGetRepairStatus", handle, |gpu| {
        expect_version::<sys::nvmlRepairStatus_v1_t>(status.version, 1)?;
        put(&mut status.bChannelRepairPending, health(gpu)?.awaits_repair.into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCurrentClocksThrottleReasons(handle: Handle, reasons: &mut u64) -> u32 {
    ask("nvmlDeviceGetCurrentClocksThrottleReasons", handle, |gpu| {
        let health = health(gpu)?;
        put(reasons, (health.slowdown | health.passing_slowdown.swap(0, Relaxed)).into())
    })
}
