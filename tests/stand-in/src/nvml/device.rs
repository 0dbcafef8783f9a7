//! What NVML says of a GPU's identity, its use and its peers.

use std::ffi::c_char;

use nvml_wrapper_sys::bindings as sys;

use super::{
    Handle, INVALID_ARGUMENT, NOT_SUPPORTED, alive, ask, expect_version, find, put, put_text,
};
use crate::machine::Status;
use crate::process::MACHINE;

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetName(handle: Handle, buffer: *mut c_char, capacity: u32) -> u32 {
    // SAFETY: the caller gives the size of its buffer.
    ask("nvmlDeviceGetName", handle, |gpu| unsafe {
        put_text(&MACHINE.function(gpu.number).model(), buffer, capacity)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetUUID(handle: Handle, buffer: *mut c_char, capacity: u32) -> u32 {
    // SAFETY: the caller gives the size of its buffer.
    ask("nvmlDeviceGetUUID", handle, |gpu| unsafe { put_text(&gpu.uuid(), buffer, capacity) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetSerial(
    handle: Handle,
    buffer: *mut c_char,
    capacity: u32,
) -> u32 {
    // SAFETY: the caller gives the size of its buffer.
    ask("nvmlDeviceGetSerial", handle, |gpu| unsafe { put_text(&gpu.serial(), buffer, capacity) })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetNumaNodeId(handle: Handle, node: &mut u32) -> u32 {
    ask("nvmlDeviceGetNumaNodeId", handle, |gpu| put(node, gpu.numa_id.ok_or(NOT_SUPPORTED)?))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMultiGpuBoard(handle: Handle, shared: &mut u32) -> u32 {
    ask("nvmlDeviceGetMultiGpuBoard", handle, |gpu| put(shared, gpu.board.is_some().into()))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetBoardId(handle: Handle, board: &mut u32) -> u32 {
    ask("nvmlDeviceGetBoardId", handle, |gpu| {
        put(board, gpu.board.unwrap_or(MACHINE.function(gpu.number).address.bus << 8))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMigMode(handle: Handle, current: &mut u32, pending: &mut u32) -> u32 {
    ask("nvmlDeviceGetMigMode", handle, |gpu| {
        (*current, *pending) = (gpu.mig.into(), gpu.mig.into());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPcieReplayCounter(handle: Handle, count: &mut u32) -> u32 {
    ask("nvmlDeviceGetPcieReplayCounter", handle, |gpu| put(count, gpu.reports.pcie_replays.read()))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo(handle: Handle, memory: &mut sys::nvmlMemory_t) -> u32 {
    ask("nvmlDeviceGetMemoryInfo", handle, |gpu| {
        let (total, used) = (gpu.reports.memory_bytes(), gpu.used_mib << 20);
        put(memory, sys::nvmlMemory_t { total, used, free: total.saturating_sub(used) })
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(handle: Handle, memory: &mut sys::nvmlMemory_v2_t) -> u32 {
    ask("nvmlDeviceGetMemoryInfo_v2", handle, |gpu| {
        expect_version::<sys::nvmlMemory_v2_t>(memory.version, 2)?;
        (memory.total, memory.used, memory.reserved) =
            (gpu.reports.memory_bytes(), gpu.used_mib << 20, 0);
        put(&mut memory.free, gpu.reports.memory_bytes().saturating_sub(memory.used))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetP2PStatus(
    from: Handle,
    to: Handle,
    capability: u32,
    out: &mut u32,
) -> u32 {
    const READ: u32 = 0;
    const WRITE: u32 = 1;
    const NVLINK: u32 = 2;
    const ATOMICS: u32 = 3;
    const PCI: u32 = 4;
    ask("nvmlDeviceGetP2PStatus", from, |gpu| {
        let pair = MACHINE.pair(gpu.number, alive(find(to)?)?.number);
        let status = match capability {
            NVLINK | ATOMICS if !pair.nvlink => Status::NotSupported,
            READ | WRITE | NVLINK | ATOMICS | PCI => pair.status,
            _ => return Err(INVALID_ARGUMENT),
        };
        put(out, status as u32)
    })
}
