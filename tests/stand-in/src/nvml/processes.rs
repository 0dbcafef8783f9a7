//! The processes that NVML lists on a GPU.

use std::ffi::c_char;

use nvml_wrapper_sys::bindings::nvmlProcessInfo_t as Info;

use super::{Handle, INSUFFICIENT_SIZE, Result, ask, call, put_text};

const DESKTOP: u32 = 900;
const MPS_SERVER: u32 = 901;
const FIRST_JOB: u32 = 4000;

/// # Safety
/// `infos` must have room for `count` entries.
unsafe fn list(pids: impl Iterator<Item = u32>, count: &mut u32, infos: *mut Info) -> Result {
    let pids: Vec<u32> = pids.collect();
    let room = std::mem::replace(count, pids.len() as u32);
    if *count > room {
        return Err(INSUFFICIENT_SIZE);
    }
    for (index, pid) in pids.into_iter().enumerate() {
        // SAFETY: the caller's promise.
        unsafe { (*infos.add(index)).pid = pid };
    }
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetComputeRunningProcesses_v3(
    handle: Handle,
    count: &mut u32,
    infos: *mut Info,
) -> u32 {
    ask("nvmlDeviceGetComputeRunningProcesses_v3", handle, |gpu| {
        let desktop = gpu.reports.desktop.then_some(DESKTOP);
        let server = gpu.reports.mps_clients.map(|_| MPS_SERVER);
        // SAFETY: the caller gives the size of its array.
        unsafe {
            list((FIRST_JOB..FIRST_JOB + gpu.processes).chain(desktop).chain(server), count, infos)
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetGraphicsRunningProcesses_v3(
    handle: Handle,
    count: &mut u32,
    infos: *mut Info,
) -> u32 {
    // SAFETY: the caller gives the size of its array.
    ask("nvmlDeviceGetGraphicsRunningProcesses_v3", handle, |gpu| unsafe {
        list(gpu.reports.desktop.then_some(DESKTOP).into_iter(), count, infos)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetMPSComputeRunningProcesses_v3(
    handle: Handle,
    count: &mut u32,
    infos: *mut Info,
) -> u32 {
    // SAFETY: the caller gives the size of its array.
    ask("nvmlDeviceGetMPSComputeRunningProcesses_v3", handle, |gpu| unsafe {
        list(FIRST_JOB..FIRST_JOB + gpu.reports.mps_clients.unwrap_or(0), count, infos)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlSystemGetProcessName(pid: u32, buffer: *mut c_char, capacity: u32) -> u32 {
    let name = match pid {
        DESKTOP => "/usr/libexec/gnome-remote-desktop-daemon",
        MPS_SERVER => "nvidia-cuda-mps-server",
        _ => "/opt/job/train",
    };
    // SAFETY: the caller gives the size of its buffer.
    call("nvmlSystemGetProcessName", || unsafe { put_text(name, buffer, capacity) })
}
