//! NVML. The exported functions take the pointers that `nvml.h` describes.

mod device;
mod health;
mod links;
mod processes;

use std::ffi::c_char;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use nvml_wrapper_sys::bindings as sys;

use crate::machine::{Address, Gpu, Lost};
use crate::process::{self, MACHINE};

const UNINITIALIZED: u32 = 1;
const INVALID_ARGUMENT: u32 = 2;
const NOT_SUPPORTED: u32 = 3;
const INSUFFICIENT_SIZE: u32 = 7;
const GPU_IS_LOST: u32 = 15;
const VERSION_MISMATCH: u32 = 25;

type Result<T = ()> = std::result::Result<T, u32>;

/// A GPU's number plus one, so that none is null.
type Handle = usize;

/// How many more times NVML has been initialised than shut down.
static USERS: AtomicUsize = AtomicUsize::new(0);

fn call(name: &str, answer: impl FnOnce() -> Result) -> u32 {
    process::record(name);
    if USERS.load(Ordering::Relaxed) == 0 { UNINITIALIZED } else { answer().err().unwrap_or(0) }
}

/// Handles a call that fails on a lost GPU.
fn ask(name: &str, handle: Handle, answer: impl FnOnce(&Gpu) -> Result) -> u32 {
    call(name, || answer(alive(reach(name, handle)?)?))
}

fn find(handle: Handle) -> Result<&'static Gpu> {
    MACHINE.gpus.get(handle.wrapping_sub(1)).ok_or(INVALID_ARGUMENT)
}

/// Finds a GPU, unless the call is one that hangs on it.
fn reach(name: &str, handle: Handle) -> Result<&'static Gpu> {
    let gpu = find(handle)?;
    if gpu.hang.as_ref().is_some_and(|prefix| name.starts_with(prefix)) {
        process::hang();
    }
    Ok(gpu)
}

fn alive(gpu: &Gpu) -> Result<&Gpu> {
    if gpu.lost.is_some() { Err(GPU_IS_LOST) } else { Ok(gpu) }
}

fn put<T>(out: &mut T, value: T) -> Result {
    *out = value;
    Ok(())
}

/// # Safety
/// `buffer` has room for `capacity` bytes.
unsafe fn put_text(text: &str, buffer: *mut c_char, capacity: u32) -> Result {
    // SAFETY: the caller's promise.
    unsafe { process::write_text(text, buffer, capacity as usize) }.ok_or(INSUFFICIENT_SIZE)
}

fn put_address(info: &mut sys::nvmlPciInfo_t, address: Address) -> Result {
    let Address { domain, bus, device, function } = address;
    (info.domain, info.bus, info.device) = (domain, bus, device);
    let text = format!("{domain:08X}:{bus:02X}:{device:02X}.{function:X}");
    // SAFETY: the capacity is the array's own.
    unsafe { put_text(&text, info.busId.as_mut_ptr(), info.busId.len() as u32) }
}

/// Versioned structs begin with their size and their version.
fn expect_version<T>(found: u32, version: u32) -> Result {
    if found == version << 24 | size_of::<T>() as u32 { Ok(()) } else { Err(VERSION_MISMATCH) }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> u32 {
    process::record("nvmlInit_v2");
    thread::sleep(Duration::from_millis(MACHINE.driver.init_ms));
    MACHINE.driver.init_error.unwrap_or_else(|| {
        USERS.fetch_add(1, Ordering::Relaxed);
        0
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> u32 {
    call("nvmlShutdown", || {
        USERS.fetch_sub(1, Ordering::Relaxed);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlSystemGetDriverVersion(buffer: *mut c_char, capacity: u32) -> u32 {
    let version = MACHINE.driver.version.as_deref().unwrap_or("580.178.04");
    // SAFETY: the caller gives the size of its buffer.
    call("nvmlSystemGetDriverVersion", || unsafe { put_text(version, buffer, capacity) })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlSystemGetConfComputeState(state: &mut sys::nvmlConfComputeSystemState_t) -> u32 {
    call("nvmlSystemGetConfComputeState", || {
        put(&mut state.ccFeature, MACHINE.driver.confidential.into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(count: &mut u32) -> u32 {
    call("nvmlDeviceGetCount_v2", || put(count, MACHINE.visible.len() as u32))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, out: &mut Handle) -> u32 {
    const NAME: &str = "nvmlDeviceGetHandleByIndex_v2";
    call(NAME, || {
        let handle = MACHINE.visible.get(index as usize).ok_or(INVALID_ARGUMENT)? + 1;
        let gpu = reach(NAME, handle)?;
        match (gpu.reports.attach_error, gpu.lost) {
            (Some(code), _) => Err(code),
            (_, Some(Lost::Wholly)) => Err(GPU_IS_LOST),
            _ => put(out, handle),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPciInfo_v3(handle: Handle, info: &mut sys::nvmlPciInfo_t) -> u32 {
    const NAME: &str = "nvmlDeviceGetPciInfo_v3";
    call(NAME, || {
        let function = MACHINE.function(reach(NAME, handle)?.number);
        info.pciDeviceId = function.device << 16 | function.vendor;
        put_address(info, function.address)
    })
}
