//! The driver calls that the live test makes.
//!
//! cudarc's own wrappers are unsuitable. They return `CUresult`, a Rust enum, so a result code that
//! is newer than cudarc is undefined behaviour, and after a fault any call can return any code.
//! They also panic on a missing symbol, and load a toolkit's stub library in preference to the
//! driver. So this module binds each symbol again with an integer result, and the compiler checks
//! its argument types against cudarc's.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::LazyLock;

use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdevice_P2PAttribute, CUdevice_attribute, CUdeviceptr, CUevent,
    CUfunction, CUipcMemHandle, CUmemAccessDesc, CUmemAllocationGranularity_flags,
    CUmemAllocationHandleType, CUmemAllocationProp, CUmemGenericAllocationHandle, CUmodule,
    CUmulticastGranularity_flags, CUmulticastObjectProp, CUstream,
};
use libloading::Library;

use super::{CallError, Result};

/// The driver installs `libcuda.so.1`. Without it, `libcuda.so` may be a toolkit's stub, whose
/// calls only report that it is a stub.
const LIBRARIES: [&str; 2] = ["libcuda.so.1", "libcuda.so"];

/// None if there is no libcuda.
static API: LazyLock<Option<Result<Api>>> = LazyLock::new(load);

macro_rules! bind {
    ($($required:literal: { $($name:ident($($argument:ty),*);)* })*) => {
        #[allow(non_snake_case)]
        pub(super) struct Api {
            cuGetErrorName: Option<unsafe extern "C" fn(u32, *mut *const c_char) -> u32>,
            $($(pub(super) $name: Option<unsafe extern "C" fn($($argument),*) -> u32>,)*)*
        }

        $($(const _: unsafe fn($($argument),*) -> sys::CUresult = sys::$name;)*)*

        impl Api {
            /// # Safety
            /// `library` is libcuda.
            unsafe fn bind(library: &'static Library) -> Result<Self> {
                // SAFETY: the constants above prove that these are the symbols' signatures.
                unsafe {
                    Ok(Self {
                        cuGetErrorName: library.get("cuGetErrorName").ok().map(|call| *call),
                        $($($name: match library.get(stringify!($name)) {
                            Err(_) if $required => return Err(lacking(stringify!($name))),
                            call => call.ok().map(|call| *call),
                        },)*)*
                    })
                }
            }
        }
    };
}

// Calls under `true` are required. Calls under `false` are needed for only one sharing mechanism
// each, and a driver may lack them.
bind! {
    true: {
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
    false: {
        cuIpcGetMemHandle(*mut CUipcMemHandle, CUdeviceptr);
        cuIpcOpenMemHandle_v2(*mut CUdeviceptr, CUipcMemHandle, u32);
        cuIpcCloseMemHandle(CUdeviceptr);
        cuMemGetAllocationGranularity(*mut usize, *const CUmemAllocationProp, CUmemAllocationGranularity_flags);
        cuMemCreate(*mut CUmemGenericAllocationHandle, usize, *const CUmemAllocationProp, u64);
        cuMemRelease(CUmemGenericAllocationHandle);
        cuMemExportToShareableHandle(*mut c_void, CUmemGenericAllocationHandle, CUmemAllocationHandleType, u64);
        cuMemImportFromShareableHandle(*mut CUmemGenericAllocationHandle, *mut c_void, CUmemAllocationHandleType);
        cuMemAddressReserve(*mut CUdeviceptr, usize, usize, CUdeviceptr, u64);
        cuMemAddressFree(CUdeviceptr, usize);
        cuMemMap(CUdeviceptr, usize, usize, CUmemGenericAllocationHandle, u64);
        cuMemUnmap(CUdeviceptr, usize);
        cuMemSetAccess(CUdeviceptr, usize, *const CUmemAccessDesc, usize);
        cuMulticastGetGranularity(*mut usize, *const CUmulticastObjectProp, CUmulticastGranularity_flags);
        cuMulticastCreate(*mut CUmemGenericAllocationHandle, *const CUmulticastObjectProp);
        cuMulticastAddDevice(CUmemGenericAllocationHandle, CUdevice);
        cuMulticastBindMem(CUmemGenericAllocationHandle, usize, CUmemGenericAllocationHandle, usize, usize, u64);
        cuMulticastUnbind(CUmemGenericAllocationHandle, CUdevice, usize, usize);
    }
}

/// Makes a driver call. An error names the call and its code.
macro_rules! cu {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::probe::cuda::api::get().and_then(|api| {
            api.conclude(stringify!($name), api.$name.map(|call| call($($argument),*)))
        })
    };
}
pub(super) use cu;

/// The driver's functions, or an error that says what is missing.
pub(super) fn get() -> Result<&'static Api> {
    match &*API {
        Some(api) => api.as_ref().map_err(CallError::clone),
        None => Err(CallError::without_code("libcuda was not found")),
    }
}

pub(super) fn is_installed() -> bool {
    API.is_some()
}

fn load() -> Option<Result<Api>> {
    // SAFETY: this runs libcuda's initialisers, which is what loading a driver means.
    unsafe {
        let library = LIBRARIES.into_iter().find_map(|name| Library::new(name).ok())?;
        Some(Api::bind(Box::leak(library.into())))
    }
}

fn lacking(call: &str) -> CallError {
    CallError::without_code(format!("this driver's libcuda does not have the function {call}"))
}

impl Api {
    /// Converts a call's result code into a `Result`. `code` is `None` if the driver lacks the
    /// call.
    pub(super) fn conclude(&self, call: &str, code: Option<u32>) -> Result<()> {
        let code = code.ok_or_else(|| lacking(call))?;
        if code == 0 {
            return Ok(());
        }
        let name = self.error_name(code).map(|name| format!(" ({name})")).unwrap_or_default();
        let message = format!("{} failed with error {code}{name}", call.trim_end_matches("_v2"));
        Err(CallError { code: Some(code), message, ran_short: false })
    }

    fn error_name(&self, code: u32) -> Option<String> {
        let mut name = ptr::null();
        // SAFETY: `name` outlives the call, and on success points to a static string.
        unsafe {
            let found = self.cuGetErrorName?(code, &mut name) == 0 && !name.is_null();
            found.then(|| CStr::from_ptr(name).to_string_lossy().into_owned())
        }
    }
}
