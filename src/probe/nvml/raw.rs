//! The calls that nvml-wrapper lacks or gets wrong, made through its symbol table.

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings as sys;

use crate::snapshot::{ClusterId, Fabric, FabricState, HealthSummary, Remote};

/// Reads a field for each of the first `links` links, in one call. The wrapper only asks about
/// link 0. A link that lacks the field gives `None`.
pub(super) fn field(gpu: &Device<'_>, id: u32, links: u32) -> Result<Vec<Option<u32>>, NvmlError> {
    let call = nvml_sym(gpu.nvml().lib().nvmlDeviceGetFieldValues.as_ref())?;
    // SAFETY: the struct is plain numbers, so all zeros is valid.
    let blank: sys::nvmlFieldValue_t = unsafe { std::mem::zeroed() };
    let request = |link: u32| sys::nvmlFieldValue_t { fieldId: id, scopeId: link, ..blank };
    let mut fields: Vec<sys::nvmlFieldValue_t> = (0..links).map(request).collect();
    // SAFETY: the handle is live, and `fields` has `links` elements.
    nvml_try(unsafe { call(gpu.handle(), links as i32, fields.as_mut_ptr()) })?;
    let value = |field: &sys::nvmlFieldValue_t| -> Option<u32> {
        let is_integer = field.valueType != sys::nvmlValueType_enum_NVML_VALUE_TYPE_DOUBLE;
        // SAFETY: the union began as zeros, and every integer in it starts with its low bytes.
        (field.nvmlReturn == 0 && is_integer).then_some(unsafe { field.value.uiVal })
    };
    Ok(fields.iter().map(value).collect())
}

/// The wrapper's `remote_device_type` always says `Unknown`.
pub(super) fn remote(gpu: &Device<'_>, link: u32) -> Result<Remote, NvmlError> {
    let call = nvml_sym(gpu.nvml().lib().nvmlDeviceGetNvLinkRemoteDeviceType.as_ref())?;
    let mut kind = sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_UNKNOWN;
    // SAFETY: the handle is live, and `kind` outlives the call.
    nvml_try(unsafe { call(gpu.handle(), link, &mut kind) })?;
    Ok(match kind {
        sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_GPU => Remote::Gpu,
        sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_IBMNPU => Remote::Cpu,
        sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_SWITCH => Remote::Switch,
        _ => Remote::Unknown,
    })
}

/// Asks for version 3 of the struct, which has the health summary. Drivers before 580 know only
/// version 2, which is a prefix of version 3.
pub(super) fn fabric(gpu: &Device<'_>) -> Result<Fabric, NvmlError> {
    let call = nvml_sym(gpu.nvml().lib().nvmlDeviceGetGpuFabricInfoV.as_ref())?;
    // SAFETY: the struct is plain numbers, so all zeros is valid.
    let mut info: sys::nvmlGpuFabricInfo_v3_t = unsafe { std::mem::zeroed() };
    info.version = size_of_val(&info) as u32 | 3 << 24;
    // SAFETY: the handle is live, and the version tells the driver which struct this is.
    if unsafe { call(gpu.handle(), &mut info) } != 0 {
        info.version = size_of::<sys::nvmlGpuFabricInfo_v2_t>() as u32 | 2 << 24;
        // SAFETY: as above.
        nvml_try(unsafe { call(gpu.handle(), &mut info) })?;
    }
    let summary = match u32::from(info.healthSummary) {
        sys::NVML_GPU_FABRIC_HEALTH_SUMMARY_HEALTHY => Some(HealthSummary::Healthy),
        sys::NVML_GPU_FABRIC_HEALTH_SUMMARY_UNHEALTHY => Some(HealthSummary::Unhealthy),
        sys::NVML_GPU_FABRIC_HEALTH_SUMMARY_LIMITED_CAPACITY => {
            Some(HealthSummary::LimitedCapacity)
        }
        _ => None,
    };
    let place = (info.clusterUuid, info.cliqueId);
    Ok(Fabric { summary, ..fabric_from(info.state, info.status, place, Some(info.healthMask))? })
}

/// The fabric state, through the older call that driver 535 has.
pub(super) fn older_fabric(gpu: &Device<'_>) -> Result<Fabric, NvmlError> {
    let call = nvml_sym(gpu.nvml().lib().nvmlDeviceGetGpuFabricInfo.as_ref())?;
    // SAFETY: the struct is plain numbers, so all zeros is valid.
    let mut info: sys::nvmlGpuFabricInfo_t = unsafe { std::mem::zeroed() };
    // SAFETY: the handle is live, and `info` outlives the call.
    nvml_try(unsafe { call(gpu.handle(), &mut info) })?;
    fabric_from(info.state, info.status, (info.clusterUuid, info.cliqueId), None)
}

fn fabric_from(
    state: u8,
    status: u32,
    (cluster, clique): ([u8; 16], u32),
    health: Option<u32>,
) -> Result<Fabric, NvmlError> {
    let state = match u32::from(state) {
        sys::NVML_GPU_FABRIC_STATE_NOT_SUPPORTED => return Err(NvmlError::NotSupported),
        sys::NVML_GPU_FABRIC_STATE_NOT_STARTED => FabricState::NotStarted,
        sys::NVML_GPU_FABRIC_STATE_IN_PROGRESS => FabricState::InProgress,
        sys::NVML_GPU_FABRIC_STATE_COMPLETED => FabricState::Completed,
        other => return Err(NvmlError::UnexpectedVariant(other)),
    };
    Ok(Fabric { state, status, clique, cluster: Some(ClusterId(cluster)), health, summary: None })
}

/// The total bytes and those in use, by the call that driver 470 has.
pub(super) fn older_memory(gpu: &Device<'_>) -> Result<(u64, u64), NvmlError> {
    let call = nvml_sym(gpu.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
    let mut memory = sys::nvmlMemory_t { total: 0, free: 0, used: 0 };
    // SAFETY: the handle is live, and `memory` outlives the call.
    nvml_try(unsafe { call(gpu.handle(), &mut memory) })?;
    Ok((memory.total, memory.used))
}

/// Whether confidential computing is on. That is a setting of the whole machine.
pub(super) fn confidential_computing(nvml: &nvml_wrapper::Nvml) -> Result<bool, NvmlError> {
    let call = nvml_sym(nvml.lib().nvmlSystemGetConfComputeState.as_ref())?;
    let mut state =
        sys::nvmlConfComputeSystemState_t { environment: 0, ccFeature: 0, devToolsMode: 0 };
    // SAFETY: `state` outlives the call.
    nvml_try(unsafe { call(&mut state) })?;
    Ok(state.ccFeature != 0)
}

/// Reads a field of the whole GPU.
pub(super) fn value(gpu: &Device<'_>, id: u32) -> Result<u64, NvmlError> {
    let call = nvml_sym(gpu.nvml().lib().nvmlDeviceGetFieldValues.as_ref())?;
    // SAFETY: the struct is plain numbers, so all zeros is valid.
    let mut field = sys::nvmlFieldValue_t { fieldId: id, ..unsafe { std::mem::zeroed() } };
    // SAFETY: the handle is live, and there is one field.
    nvml_try(unsafe { call(gpu.handle(), 1, &mut field) })?;
    nvml_try(field.nvmlReturn)?;
    // SAFETY: every integer in the union starts with its low bytes, and no count needs more than
    // those.
    Ok(unsafe { field.value.uiVal }.into())
}

/// The rows that were remapped for uncorrected errors, whether one is pending, and whether one
/// failed.
pub(super) fn remapped_rows(gpu: &Device<'_>) -> Result<[u32; 3], NvmlError> {
    let call = nvml_sym(gpu.nvml().lib().nvmlDeviceGetRemappedRows.as_ref())?;
    let [mut corrected, mut uncorrected, mut pending, mut failed] = [0; 4];
    // SAFETY: the handle is live, and the four numbers outlive the call.
    nvml_try(unsafe {
        call(gpu.handle(), &mut corrected, &mut uncorrected, &mut pending, &mut failed)
    })?;
    Ok([uncorrected, pending, failed])
}

/// Returns 1 if the SRAM has had too many uncorrected errors. The call needs root.
pub(super) fn sram_threshold(gpu: &Device<'_>) -> Result<u64, NvmlError> {
    let call = nvml_sym(gpu.nvml().lib().nvmlDeviceGetSramEccErrorStatus.as_ref())?;
    // SAFETY: the struct is plain numbers, so all zeros is valid.
    let mut status: sys::nvmlEccSramErrorStatus_v1_t = unsafe { std::mem::zeroed() };
    status.version = size_of_val(&status) as u32 | 1 << 24;
    // SAFETY: the handle is live, and the version tells the driver which struct this is.
    nvml_try(unsafe { call(gpu.handle(), &mut status) })?;
    Ok((status.bThresholdExceeded != 0).into())
}

/// Returns 1 if a memory channel or a texture processing cluster (TPC) has a repair pending.
pub(super) fn repair_pending(gpu: &Device<'_>) -> Result<u64, NvmlError> {
    let call = nvml_sym(gpu.nvml().lib().nvmlDeviceGetRepairStatus.as_ref())?;
    let version = size_of::<sys::nvmlRepairStatus_v1_t>() as u32 | 1 << 24;
    let mut status =
        sys::nvmlRepairStatus_v1_t { version, bChannelRepairPending: 0, bTpcRepairPending: 0 };
    // SAFETY: the handle is live, and the version tells the driver which struct this is.
    nvml_try(unsafe { call(gpu.handle(), &mut status) })?;
    Ok((status.bChannelRepairPending != 0 || status.bTpcRepairPending != 0).into())
}
