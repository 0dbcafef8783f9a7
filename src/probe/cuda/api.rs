//! The driver calls that the live test makes, from the library that cudarc loads.
//!
//! cudarc's own wrappers return `CUresult`, a Rust enum, so a code newer than cudarc is undefined
//! behaviour; and after a fault any call can return any code. Each symbol is therefore bound again
//! with an integer result, and the compiler holds its arguments against cudarc's.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdevice_P2PAttribute, CUdevice_attribute, CUdeviceptr, CUevent,
    CUfunction, CUmodule, CUstream,
};

use crate::snapshot::Failure;

/// The result codes that mean something particular.
pub(crate) mod code {
    use cudarc::driver::sys::CUresult::*;

    pub(crate) const OUT_OF_MEMORY: u32 = CUDA_ERROR_OUT_OF_MEMORY as u32;
    pub(crate) const UNAVAILABLE: u32 = CUDA_ERROR_DEVICE_UNAVAILABLE as u32;
    pub(crate) const NO_DEVICE: u32 = CUDA_ERROR_NO_DEVICE as u32;
    pub(crate) const NO_JIT: u32 = CUDA_ERROR_JIT_COMPILER_NOT_FOUND as u32;
    pub(crate) const JIT_DISABLED: u32 = CUDA_ERROR_JIT_COMPILATION_DISABLED as u32;
    pub(crate) const ALREADY_ENABLED: u32 = CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED as u32;
    pub(crate) const SYSTEM_NOT_READY: u32 = CUDA_ERROR_SYSTEM_NOT_READY as u32;
}

macro_rules! bind {
    ($($name:ident($($argument:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub(super) struct Api {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) -> u32,)*
        }

        $(const _: unsafe fn($($argument),*) -> sys::CUresult = sys::$name;)*

        impl Api {
            fn bind() -> Result<Self, Failure> {
                Ok(Self {
                    // SAFETY: the constants above prove that these are the symbols' signatures.
                    $($name: unsafe { symbol(stringify!($name)) }?,)*
                })
            }
        }
    };
}

bind! {
    cuInit(u32);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut CUdevice, c_int);
    cuDeviceGetPCIBusId(*mut c_char, c_int, CUdevice);
    cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice);
    cuDeviceCanAccessPeer(*mut c_int, CUdevice, CUdevice);
    cuDeviceGetP2PAttribute(*mut c_int, CUdevice_P2PAttribute, CUdevice, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuDevicePrimaryCtxRelease_v2(CUdevice);
    cuCtxSetCurrent(CUcontext);
    cuCtxEnablePeerAccess(CUcontext, u32);
    cuCtxDisablePeerAccess(CUcontext);
    cuModuleLoadData(*mut CUmodule, *const c_void);
    cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
    cuModuleUnload(CUmodule);
    cuStreamCreate(*mut CUstream, u32);
    cuStreamSynchronize(CUstream);
    cuStreamDestroy_v2(CUstream);
    cuEventCreate(*mut CUevent, u32);
    cuEventRecord(CUevent, CUstream);
    cuEventElapsedTime(*mut f32, CUevent, CUevent);
    cuEventDestroy_v2(CUevent);
    cuMemAlloc_v2(*mut CUdeviceptr, usize);
    cuMemFree_v2(CUdeviceptr);
    cuMemHostAlloc(*mut *mut c_void, usize, u32);
    cuMemFreeHost(*mut c_void);
    cuMemsetD32Async(CUdeviceptr, u32, usize, CUstream);
    cuMemcpyAsync(CUdeviceptr, CUdeviceptr, usize, CUstream);
    cuMemcpyPeerAsync(CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, usize, CUstream);
    cuLaunchKernel(CUfunction, u32, u32, u32, u32, u32, u32, u32, CUstream, *mut *mut c_void, *mut *mut c_void);
}

/// Makes a driver call. A failure names the call and its code.
macro_rules! cu {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::probe::cuda::api::get().and_then(|api| {
            $crate::probe::cuda::api::result(stringify!($name), (api.$name)($($argument),*))
        })
    };
}
pub(super) use cu;

/// The driver's calls, or which of them is missing. cudarc would panic instead.
pub(super) fn get() -> Result<&'static Api, Failure> {
    static API: OnceLock<Result<Api, Failure>> = OnceLock::new();
    let api = API.get_or_init(|| {
        // SAFETY: this runs libcuda's initialisers, which is what loading a driver means.
        if unsafe { sys::is_culib_present() } {
            Api::bind()
        } else {
            Err(plain("libcuda was not found"))
        }
    });
    api.as_ref().map_err(Failure::clone)
}

/// # Safety
/// The library is present, and `T` is the symbol's type.
unsafe fn symbol<T: Copy>(name: &str) -> Result<T, Failure> {
    // SAFETY: the caller's promise. cudarc never unloads the library.
    let symbol = unsafe { sys::culib().get::<T>(name.as_bytes()) };
    symbol.map(|symbol| *symbol).map_err(|_| plain(format!("libcuda lacks {name}")))
}

/// A failure that has no code.
pub(crate) fn plain(message: impl Into<String>) -> Failure {
    Failure::Error { code: None, message: message.into() }
}

pub(super) fn result(call: &str, code: u32) -> Result<(), Failure> {
    if code == 0 {
        return Ok(());
    }
    let name = error_name(code).map(|name| format!(" ({name})")).unwrap_or_default();
    let message = format!("{} failed with error {code}{name}", call.trim_end_matches("_v2"));
    Err(Failure::Error { code: Some(code), message })
}

fn error_name(code: u32) -> Option<String> {
    type GetName = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
    let mut name = std::ptr::null();
    // SAFETY: a call has been made, so the library is present. On success `name` is a static string.
    unsafe {
        let found = symbol::<GetName>("cuGetErrorName").ok()?(code, &mut name) == 0;
        (found && !name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into_owned())
    }
}
