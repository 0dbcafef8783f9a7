//! What NVML says of a GPU's NVLinks and its fabric.

use std::slice;

use std::sync::atomic::Ordering::Relaxed;

use nvml_wrapper_sys::bindings::{self as sys, field_id};

use super::{
    Handle, INVALID_ARGUMENT, NOT_SUPPORTED, Result, ask, expect_version, put, put_address,
};
use crate::machine::{Address, Gpu, Link, Remote};
use crate::process::MACHINE;

/// The address of a switch that the machine cannot see.
const NOWHERE: Address = Address { domain: u32::MAX, bus: 0xff, device: 0xff, function: 0 };

fn slots(gpu: &Gpu) -> Result<u32> {
    Some(gpu.links().count() as u32).filter(|&count| count > 0).ok_or(NOT_SUPPORTED)
}

fn link(gpu: &Gpu, slot: u32) -> Result<Link> {
    slots(gpu)?;
    gpu.links().nth(slot as usize).ok_or(INVALID_ARGUMENT)
}

fn remote(gpu: &Gpu, slot: u32) -> Result<Remote> {
    link(gpu, slot)?.remote().ok_or(NOT_SUPPORTED)
}

fn field(gpu: &Gpu, id: u32, slot: u32) -> Result<u32> {
    match id {
        field_id::NVML_FI_DEV_NVLINK_LINK_COUNT => slots(gpu),
        field_id::NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON => slots(gpu).map(|_| gpu.link_mbps),
        field_id::NVML_FI_DEV_NVLINK_GET_SPEED => remote(gpu, slot).map(|_| gpu.link_mbps),
        field_id::NVML_FI_DEV_NVLINK_GET_STATE => link(gpu, slot).map(|link| match link {
            Link::Down => 0,
            Link::Up(_) => 1,
            Link::Asleep(_) => 2,
        }),
        field_id::NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY => {
            remote(gpu, slot).map(|_| gpu.reports.nvlink_replays.read())
        }
        field_id::NVML_FI_DEV_C2C_LINK_COUNT => gpu.reports.c2c_links.ok_or(NOT_SUPPORTED),
        field_id::NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT => {
            gpu.reports.switch_links.ok_or(NOT_SUPPORTED)
        }
        _ => super::health::field(gpu, id),
    }
}

/// The state, the status and the clique. A GPU that has a clique has a working fabric by default.
fn fabric(gpu: &Gpu) -> (u8, u32, u32) {
    let completed = gpu.clique.map(|_| (sys::NVML_GPU_FABRIC_STATE_COMPLETED as u8, 0));
    let (mut state, status) = gpu.fabric.or(completed).unwrap_or_default();
    let count_down = |left: u32| left.checked_sub(1);
    if gpu.reports.registering.fetch_update(Relaxed, Relaxed, count_down).is_ok() {
        state = sys::NVML_GPU_FABRIC_STATE_IN_PROGRESS as u8;
    }
    (state, status, gpu.clique.unwrap_or(0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetFieldValues(
    handle: Handle,
    count: i32,
    fields: *mut sys::nvmlFieldValue_t,
) -> u32 {
    ask("nvmlDeviceGetFieldValues", handle, |gpu| {
        if MACHINE.driver.lacks_fields {
            return Err(NOT_SUPPORTED);
        }
        let count =
            usize::try_from(count).ok().filter(|&count| count > 0).ok_or(INVALID_ARGUMENT)?;
        // SAFETY: the caller gives the length of its array.
        for request in unsafe { slice::from_raw_parts_mut(fields, count) } {
            let answer = field(gpu, request.fieldId, request.scopeId);
            request.nvmlReturn = answer.err().unwrap_or(0);
            request.valueType = sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;
            request.value.uiVal = answer.unwrap_or(0);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetNvLinkState(handle: Handle, slot: u32, active: &mut u32) -> u32 {
    ask("nvmlDeviceGetNvLinkState", handle, |gpu| {
        put(active, matches!(link(gpu, slot)?, Link::Up(_)).into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetNvLinkRemoteDeviceType(handle: Handle, slot: u32, out: &mut u32) -> u32 {
    ask("nvmlDeviceGetNvLinkRemoteDeviceType", handle, |gpu| {
        let kind = match remote(gpu, slot)? {
            Remote::Gpu(_) => sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_GPU,
            Remote::Cpu => sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_IBMNPU,
            Remote::Switch { .. } => {
                sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_SWITCH
            }
        };
        put(out, kind)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetNvLinkRemotePciInfo_v2(
    handle: Handle,
    slot: u32,
    info: &mut sys::nvmlPciInfo_t,
) -> u32 {
    ask("nvmlDeviceGetNvLinkRemotePciInfo_v2", handle, |gpu| {
        let switches = &MACHINE.switches;
        let address = match remote(gpu, slot)? {
            Remote::Gpu(peer) => MACHINE.function(peer).address,
            Remote::Switch { has_address: true } => switches[slot as usize % switches.len()],
            Remote::Switch { has_address: false } => NOWHERE,
            Remote::Cpu => return Err(NOT_SUPPORTED),
        };
        put_address(info, address)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetGpuFabricInfo(
    handle: Handle,
    info: &mut sys::nvmlGpuFabricInfo_t,
) -> u32 {
    ask("nvmlDeviceGetGpuFabricInfo", handle, |gpu| {
        (info.state, info.status, info.cliqueId) = fabric(gpu);
        info.clusterUuid = gpu.cluster.to_be_bytes();
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetGpuFabricInfoV(
    handle: Handle,
    info: *mut sys::nvmlGpuFabricInfo_v2_t,
) -> u32 {
    ask("nvmlDeviceGetGpuFabricInfoV", handle, |gpu| {
        // SAFETY: every version of the struct starts as version 2 does.
        let version = unsafe { (*info).version };
        match (
            gpu.reports.health_summary,
            expect_version::<sys::nvmlGpuFabricInfo_v3_t>(version, 3),
        ) {
            // SAFETY: the caller has said which struct it is.
            (Some(summary), Ok(())) => unsafe {
                (*info.cast::<sys::nvmlGpuFabricInfo_v3_t>()).healthSummary = summary;
            },
            _ => expect_version::<sys::nvmlGpuFabricInfo_v2_t>(version, 2)?,
        }
        // SAFETY: as above.
        let info = unsafe { &mut *info };
        info.healthMask = gpu.reports.health_mask;
        (info.state, info.status, info.cliqueId) = fabric(gpu);
        info.clusterUuid = gpu.cluster.to_be_bytes();
        Ok(())
    })
}
