//! libcuda's symbols. They take the pointers that `cuda.h` describes, and never call one another.

mod multicast;
mod sharing;

use std::ffi::{CStr, c_char, c_void};
use std::sync::Mutex;
use std::{env, ptr};

use super::driver::Driver;
use super::kernels::Kernel;
use super::work::{Launch, Movement, Work};
use super::{Handle, Resource, Result, code};
use crate::process::{self, MACHINE};

static DRIVER: Mutex<Option<Driver>> = Mutex::new(None);

fn call(name: &'static str, action: impl FnOnce(&mut Driver) -> Result) -> u32 {
    process::record(name);
    dispatch(name, action)
}

fn dispatch(name: &'static str, action: impl FnOnce(&mut Driver) -> Result) -> u32 {
    match &mut *DRIVER.lock().expect("a panic aborts") {
        None => code::NOT_INITIALIZED,
        Some(driver) if driver.poisoned => code::ILLEGAL_ADDRESS,
        Some(driver) => {
            driver.call = name;
            action(driver).err().unwrap_or(0)
        }
    }
}

/// The GPU whose context is current.
pub fn current_gpu() -> Option<usize> {
    DRIVER.lock().expect("a panic aborts").as_ref()?.current().ok()
}

/// Handles a call that returns a value through an output parameter.
fn ask<T>(name: &'static str, out: &mut T, answer: impl FnOnce(&mut Driver) -> Result<T>) -> u32 {
    call(name, |driver| answer(driver).map(|value| *out = value))
}

fn allocate(name: &'static str, out: &mut u64, resource: Resource) -> u32 {
    process::record(&format!("{name} {}", resource.bytes()));
    dispatch(name, |driver| driver.create(resource, ptr::null()).map(|address| *out = address))
}

extern "C" fn at_exit() {
    // A call that hangs keeps the lock.
    if let Ok(Some(driver)) = DRIVER.try_lock().as_deref_mut() {
        driver.exit();
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: u32) -> u32 {
    process::record("cuInit");
    let mut driver = DRIVER.lock().expect("a panic aborts");
    if driver.is_none() {
        let selection = env::var("CUDA_VISIBLE_DEVICES").ok();
        match Driver::start(&MACHINE, process::folder(), selection.as_deref()) {
            Ok(started) => *driver = Some(started),
            Err(code) => return code,
        }
        // SAFETY: the handler runs before this library is unloaded.
        unsafe { libc::atexit(at_exit) };
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(error: u32, name: &mut *const c_char) -> u32 {
    process::record("cuGetErrorName");
    *name = code::name(error).map_or(ptr::null(), CStr::as_ptr);
    if name.is_null() { code::INVALID_VALUE } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: &mut i32) -> u32 {
    ask("cuDeviceGetCount", count, |driver| Ok(driver.devices.len() as i32))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: &mut i32, ordinal: i32) -> u32 {
    ask("cuDeviceGet", device, |driver| driver.gpu(ordinal).map(|_| ordinal))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetPCIBusId(buffer: *mut c_char, capacity: i32, device: i32) -> u32 {
    call("cuDeviceGetPCIBusId", |driver| {
        let gpu = driver.gpu(device)?;
        MACHINE.gpus[gpu].address_error.map_or(Ok(()), Err)?;
        let text = MACHINE.function(gpu).address.to_string().to_uppercase();
        // SAFETY: the caller gives the size of its buffer.
        unsafe { process::write_text(&text, buffer, capacity.max(0) as usize) }
            .ok_or(code::INVALID_VALUE)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: &mut i32, which: u32, device: i32) -> u32 {
    ask("cuDeviceGetAttribute", value, |driver| {
        driver.backend.attribute(driver.gpu(device)?, which)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceCanAccessPeer(access: &mut i32, from: i32, to: i32) -> u32 {
    ask("cuDeviceCanAccessPeer", access, |driver| {
        Ok(driver.claim(driver.gpu(from)?, driver.gpu(to)?).is_some().into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetP2PAttribute(value: &mut i32, which: u32, from: i32, to: i32) -> u32 {
    const RANK: u32 = 1;
    const ACCESS: u32 = 2;
    const ATOMICS: u32 = 3;
    ask("cuDeviceGetP2PAttribute", value, |driver| {
        let claim = driver.claim(driver.gpu(from)?, driver.gpu(to)?);
        match which {
            _ if from == to => Err(code::INVALID_DEVICE),
            RANK => Ok(claim.map_or(0, |pair| pair.rank)),
            ACCESS => Ok(claim.is_some().into()),
            ATOMICS => Ok(claim.is_some_and(|pair| pair.nvlink).into()),
            _ => Err(code::INVALID_VALUE),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: &mut Handle, device: i32) -> u32 {
    const NAME: &str = "cuDevicePrimaryCtxRetain";
    let mut admitted = None;
    let refusal = ask(NAME, &mut admitted, |driver| {
        let gpu = driver.gpu(device)?;
        driver.admit_context(gpu).map(|()| Some((gpu, driver.backend.context_maker())))
    });
    let Some((gpu, make)) = admitted else { return refusal };
    let made = make();
    dispatch(NAME, |driver| made.map(|handle| *context = driver.retain(gpu, handle)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: i32) -> u32 {
    call("cuDevicePrimaryCtxRelease_v2", |driver| driver.release(driver.gpu(device)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle) -> u32 {
    call("cuCtxSetCurrent", |driver| driver.set_current(context))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxEnablePeerAccess(peer: Handle, _flags: u32) -> u32 {
    call("cuCtxEnablePeerAccess", |driver| driver.enable_peer(peer))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDisablePeerAccess(peer: Handle) -> u32 {
    call("cuCtxDisablePeerAccess", |driver| driver.disable_peer(peer))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: &mut Handle, image: *const c_void) -> u32 {
    ask("cuModuleLoadData", module, |driver| driver.create(Resource::Module, image))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    function: &mut Handle,
    module: Handle,
    name: *const c_char,
) -> u32 {
    ask("cuModuleGetFunction", function, |driver| {
        // SAFETY: the caller passes a C string.
        let kernel = Kernel::named(unsafe { CStr::from_ptr(name) }).ok_or(code::NOT_FOUND)?;
        driver.create(Resource::Function { module, kernel }, ptr::null())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> u32 {
    call("cuModuleUnload", |driver| driver.destroy(module, Resource::is_module))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: &mut Handle, flags: u32) -> u32 {
    ask("cuStreamCreate", stream, |driver| driver.create(Resource::Stream { flags }, ptr::null()))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> u32 {
    call("cuStreamSynchronize", |driver| driver.synchronise(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> u32 {
    call("cuStreamDestroy_v2", |driver| driver.destroy(stream, Resource::is_stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: &mut Handle, flags: u32) -> u32 {
    ask("cuEventCreate", event, |driver| driver.create(Resource::Event { flags }, ptr::null()))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> u32 {
    call("cuEventRecord", |driver| driver.enqueue(stream, Work::Record { event }))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(ms: &mut f32, start: Handle, end: Handle) -> u32 {
    ask("cuEventElapsedTime", ms, |driver| driver.elapsed_ms(start, end))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> u32 {
    call("cuEventDestroy_v2", |driver| driver.destroy(event, Resource::is_event))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: &mut u64, bytes: u64) -> u32 {
    allocate("cuMemAlloc_v2", address, Resource::Memory { bytes })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> u32 {
    call("cuMemFree_v2", |driver| driver.destroy(address, Resource::is_memory))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: &mut u64, bytes: u64, flags: u32) -> u32 {
    allocate("cuMemHostAlloc", address, Resource::Pinned { bytes, flags })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: u64) -> u32 {
    call("cuMemFreeHost", |driver| driver.destroy(address, Resource::is_pinned))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD32Async(to: u64, value: u32, words: u64, stream: Handle) -> u32 {
    call("cuMemsetD32Async", |driver| {
        driver.enqueue(stream, Work::Set { to, value, bytes: 4 * words })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyAsync(to: u64, from: u64, bytes: u64, stream: Handle) -> u32 {
    call("cuMemcpyAsync", |driver| {
        driver.enqueue(stream, Work::Copy(Movement { to, from, bytes }, None))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyPeerAsync(
    to: u64,
    to_context: Handle,
    from: u64,
    from_context: Handle,
    bytes: u64,
    stream: Handle,
) -> u32 {
    call("cuMemcpyPeerAsync", |driver| {
        let gpus = [driver.expect_owner(to, to_context)?, driver.expect_owner(from, from_context)?];
        let contexts = gpus.map(|gpu| driver.backend_context(gpu));
        driver.enqueue(stream, Work::Copy(Movement { to, from, bytes }, Some(contexts)))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Handle,
    arguments: *const *const c_void,
    _extra: *const *const c_void,
) -> u32 {
    call("cuLaunchKernel", |driver| {
        let shape = [grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes];
        if shape[..6].contains(&0) {
            return driver.violation(code::INVALID_VALUE, "the launch has no threads");
        }
        let kernel = driver.kernel(function)?;
        // SAFETY: the caller passes the arguments that the kernel declares.
        let arguments = unsafe { kernel.read_arguments(arguments) };
        driver.enqueue(stream, Work::Launch(Launch { function, kernel, shape, arguments }))
    })
}
