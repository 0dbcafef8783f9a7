//! One real GPU shown as many. Every context is its primary context, and work is passed on at once.

use std::ffi::{CStr, CString, c_char, c_void};
use std::{env, mem, ptr};

use super::work::{FLIPPED_BIT, Job, Launch, Movement, Work};
use super::{Backend, Handle, Resource, Result};
use crate::machine::{Fault, Machine};

/// Declares the real driver's functions, as a table with a method for each.
macro_rules! real_driver {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Real {
            $($name: unsafe extern "C" fn($($type),*) -> u32,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Real {
            /// # Safety
            /// `library` is an open libcuda.
            unsafe fn bind(library: *mut c_void) -> Self {
                Self {$(
                    // SAFETY: the signatures are those of cuda.h.
                    $name: unsafe {
                        let symbol = libc::dlsym(library, concat!(stringify!($name), "\0").as_ptr().cast());
                        assert!(!symbol.is_null(), "the real driver lacks {}", stringify!($name));
                        mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> u32>(symbol)
                    },
                )*}
            }

            $(unsafe fn $name(&self, $($argument: $type),*) -> Result {
                // SAFETY: the caller keeps to the function's contract.
                match unsafe { (self.$name)($($argument),*) } {
                    0 => Ok(()),
                    code => Err(code),
                }
            })*
        }
    };
}

real_driver! {
    cuInit(flags: u32);
    cuDeviceGet(device: *mut i32, ordinal: i32);
    cuDeviceGetAttribute(value: *mut i32, which: u32, device: i32);
    cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32);
    cuDevicePrimaryCtxRelease_v2(device: i32);
    cuCtxSetCurrent(context: Handle);
    cuModuleLoadData(module: *mut Handle, image: *const c_void);
    cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    cuModuleUnload(module: Handle);
    cuStreamCreate(stream: *mut Handle, flags: u32);
    cuStreamSynchronize(stream: Handle);
    cuStreamDestroy_v2(stream: Handle);
    cuEventCreate(event: *mut Handle, flags: u32);
    cuEventRecord(event: Handle, stream: Handle);
    cuEventElapsedTime(ms: *mut f32, start: Handle, end: Handle);
    cuEventDestroy_v2(event: Handle);
    cuMemAlloc_v2(address: *mut u64, bytes: u64);
    cuMemFree_v2(address: u64);
    cuMemHostAlloc(address: *mut u64, bytes: u64, flags: u32);
    cuMemFreeHost(address: u64);
    cuMemsetD32Async(to: u64, value: u32, words: u64, stream: Handle);
    cuMemcpyAsync(to: u64, from: u64, bytes: u64, stream: Handle);
    cuLaunchKernel(
        function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32, shared: u32,
        stream: Handle, arguments: *mut *mut c_void, extra: *mut *mut c_void
    );
}

pub(super) struct Forwarded {
    real: Real,
    device: i32,
    context: Handle,
}

impl Forwarded {
    pub fn start(machine: &Machine, path: &str) -> Result<Self> {
        const SELECTION: &str = "CUDA_VISIBLE_DEVICES";
        let needs_simulation = machine.has_fault(Fault::Mirror) || machine.has_fault(Fault::Stale);
        assert!(!needs_simulation, "the mirror and stale faults cannot be forwarded");
        let (path, mut device) = (CString::new(path).expect("a path"), 0);
        // SAFETY: the description says that this is libcuda, and it is never closed. The program
        // under test has one thread when it starts CUDA, so the environment may be changed.
        unsafe {
            // The selection is among the described GPUs, so the real driver must not see it.
            let selection = env::var_os(SELECTION);
            env::remove_var(SELECTION);
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
            assert!(!library.is_null(), "{:?}", CStr::from_ptr(libc::dlerror()));
            let real = Real::bind(library);
            let started = real.cuInit(0).and_then(|()| real.cuDeviceGet(&mut device, 0));
            if let Some(selection) = selection {
                env::set_var(SELECTION, selection);
            }
            started.map(|()| Self { real, device, context: 0 })
        }
    }

    /// # Safety
    /// The stream and the work's handles are live, and its spans are allocated.
    unsafe fn perform(&self, stream: Handle, work: Work) -> Result {
        let real = &self.real;
        // SAFETY: the caller's promise. A launch copies its arguments before it returns, and reads
        // a narrow one from the low bytes, which come first.
        unsafe {
            match work {
                Work::Set { to, value, bytes } => {
                    real.cuMemsetD32Async(to, value, bytes / 4, stream)
                }
                Work::Copy(Movement { to, from, bytes }) => {
                    real.cuMemcpyAsync(to, from, bytes, stream)
                }
                Work::Record { event } => real.cuEventRecord(event, stream),
                Work::Launch(Launch { function, shape, mut arguments, .. }) => {
                    let [gx, gy, gz, x, y, z, shared] = shape;
                    let mut pointers =
                        arguments.each_mut().map(|value| ptr::from_mut(value).cast());
                    let (pointers, extra) = (pointers.as_mut_ptr(), ptr::null_mut());
                    real.cuLaunchKernel(
                        function, gx, gy, gz, x, y, z, shared, stream, pointers, extra,
                    )
                }
                Work::Flip { at } => {
                    let mut word = 0;
                    real.cuMemHostAlloc(&mut word, 4, 0)?;
                    real.cuMemcpyAsync(word, at, 4, stream)?;
                    real.cuStreamSynchronize(stream)?;
                    *(word as *mut u32) ^= FLIPPED_BIT;
                    real.cuMemcpyAsync(at, word, 4, stream)?;
                    real.cuStreamSynchronize(stream)?;
                    real.cuMemFreeHost(word)
                }
            }
        }
    }
}

// Each call here is sound for the same reason: the driver has checked its handles and addresses,
// and its outputs are locals.
impl Backend for Forwarded {
    fn attribute(&self, _gpu: usize, which: u32) -> Result<i32> {
        let mut value = 0;
        unsafe { self.real.cuDeviceGetAttribute(&mut value, which, self.device) }.map(|()| value)
    }

    fn retain_context(&mut self) -> Result {
        unsafe { self.real.cuDevicePrimaryCtxRetain(&mut self.context, self.device) }
    }

    fn release_context(&mut self) -> Result {
        unsafe { self.real.cuDevicePrimaryCtxRelease_v2(self.device) }
    }

    fn enter_context(&mut self) -> Result {
        unsafe { self.real.cuCtxSetCurrent(self.context) }
    }

    fn create(&mut self, resource: Resource, image: *const c_void) -> Result<Handle> {
        let (real, mut handle) = (&self.real, 0);
        unsafe {
            match resource {
                Resource::Module => real.cuModuleLoadData(&mut handle, image),
                Resource::Function { module, kernel } => {
                    real.cuModuleGetFunction(&mut handle, module, kernel.name().as_ptr())
                }
                Resource::Stream { flags } => real.cuStreamCreate(&mut handle, flags),
                Resource::Event { flags } => real.cuEventCreate(&mut handle, flags),
                Resource::Memory { bytes } => real.cuMemAlloc_v2(&mut handle, bytes),
                Resource::Pinned { bytes, flags } => real.cuMemHostAlloc(&mut handle, bytes, flags),
            }
        }?;
        Ok(handle)
    }

    fn destroy(&mut self, handle: Handle, resource: Resource) -> Result {
        unsafe {
            match resource {
                Resource::Module => self.real.cuModuleUnload(handle),
                Resource::Function { .. } => Ok(()),
                Resource::Stream { .. } => self.real.cuStreamDestroy_v2(handle),
                Resource::Event { .. } => self.real.cuEventDestroy_v2(handle),
                Resource::Memory { .. } => self.real.cuMemFree_v2(handle),
                Resource::Pinned { .. } => self.real.cuMemFreeHost(handle),
            }
        }
    }

    fn submit(&mut self, stream: Handle, job: &Job) -> Result {
        job.effects().into_iter().try_for_each(|work| unsafe { self.perform(stream, work) })
    }

    fn finish(&mut self, stream: Handle, _jobs: &[Job]) -> Result {
        unsafe { self.real.cuStreamSynchronize(stream) }
    }

    fn elapsed_ms(&self, start: Handle, end: Handle) -> Result<f32> {
        let mut ms = 0.0;
        unsafe { self.real.cuEventElapsedTime(&mut ms, start, end) }.map(|()| ms)
    }
}
