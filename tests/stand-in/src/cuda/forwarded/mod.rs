//! A backend that shows one real GPU as several. Work is forwarded to the real driver at once.

mod real;

use std::ffi::{CStr, CString, c_void};
use std::os::fd::RawFd;
use std::{env, ptr};

use real::Real;

use super::work::{FLIPPED_BIT, Job, Launch, Movement, Work};
use super::{
    Access, Backend, ContextMaker, DESCRIPTOR, Handle, IpcHandle, Properties, Resource, Result,
};
use crate::machine::{Fault, Machine};

pub(super) struct Forwarded {
    real: &'static Real,
    device: i32,
    /// Whether each GPU gets a real context, rather than all sharing the primary one.
    own_contexts: bool,
}

impl Forwarded {
    pub fn start(machine: &Machine, path: &str) -> Result<Self> {
        const SELECTION: &str = "CUDA_VISIBLE_DEVICES";
        for rule in &machine.faults {
            let needs_simulation = matches!(rule.fault, Fault::Mirror | Fault::Stale)
                || rule.when.is_some() && rule.fault.spoils_data();
            assert!(!needs_simulation, "one of the faults cannot be forwarded");
        }
        let (path, mut device) = (CString::new(path).expect("a path"), 0);
        // SAFETY: the description says that this is libcuda, and it is never closed. The program
        // under test has one thread when it starts CUDA, so the environment may be changed.
        unsafe {
            // `CUDA_VISIBLE_DEVICES` selects among the modelled GPUs, so the real driver must not
            // see it.
            let selection = env::var_os(SELECTION);
            env::remove_var(SELECTION);
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
            assert!(!library.is_null(), "{:?}", CStr::from_ptr(libc::dlerror()));
            let real = Box::leak(Real::bind(library).into());
            let started = real.cuInit(0).and_then(|()| real.cuDeviceGet(&mut device, 0));
            if let Some(selection) = selection {
                env::set_var(SELECTION, selection);
            }
            started.map(|()| Self { real, device, own_contexts: machine.driver.own_contexts })
        }
    }

    /// # Safety
    /// The stream and the work's handles are live, and its spans are allocated.
    unsafe fn perform(&self, stream: Handle, work: Work) -> Result {
        let real = self.real;
        // SAFETY: the caller's promise. A launch copies its arguments before it returns, and reads
        // a narrow one from the low bytes, which come first.
        unsafe {
            match work {
                Work::Set { to, value, bytes } => {
                    real.cuMemsetD32Async(to, value, bytes / 4, stream)
                }
                Work::Copy(Movement { to, from, bytes }, Some([to_context, from_context])) => {
                    real.cuMemcpyPeerAsync(to, to_context, from, from_context, bytes, stream)
                }
                Work::Copy(Movement { to, from, bytes }, None) => {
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

// Each unsafe call here is safe for the same reason: the stand-in driver has checked its handles
// and addresses, and its outputs are local variables.
impl Backend for Forwarded {
    fn attribute(&self, _gpu: usize, which: u32) -> Result<i32> {
        let mut value = 0;
        unsafe { self.real.cuDeviceGetAttribute(&mut value, which, self.device) }.map(|()| value)
    }

    fn context_maker(&self) -> ContextMaker {
        let Self { real, device, own_contexts } = *self;
        Box::new(move || {
            let mut context = 0;
            if own_contexts {
                unsafe { real.cuCtxCreate_v2(&mut context, 0, device) }?;
            } else {
                unsafe { real.cuDevicePrimaryCtxRetain(&mut context, device) }?;
            }
            Ok(context)
        })
    }

    fn release_context(&mut self, context: Handle) -> Result {
        if self.own_contexts {
            unsafe { self.real.cuCtxDestroy_v2(context) }
        } else {
            unsafe { self.real.cuDevicePrimaryCtxRelease_v2(self.device) }
        }
    }

    fn enter_context(&mut self, context: Handle) -> Result {
        unsafe { self.real.cuCtxSetCurrent(context) }
    }

    fn create(&mut self, resource: Resource, image: *const c_void) -> Result<Handle> {
        let (real, mut handle) = (self.real, 0);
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
                Resource::Reserved { bytes } => {
                    real.cuMemAddressReserve(&mut handle, bytes, 0, 0, 0)
                }
                Resource::Allocation { size: Some(bytes), .. } => {
                    real.cuMemCreate(&mut handle, bytes, &Properties::exportable(self.device), 0)
                }
                Resource::Allocation { size: None, .. } | Resource::Opened { .. } => {
                    unreachable!("another process makes these")
                }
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
                Resource::Opened { .. } => self.real.cuIpcCloseMemHandle(handle),
                Resource::Allocation { .. } => self.real.cuMemRelease(handle),
                Resource::Reserved { bytes } => self.real.cuMemAddressFree(handle, bytes),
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

    fn ipc_handle(&mut self, address: u64, _bytes: u64) -> Result<IpcHandle> {
        let mut handle = IpcHandle([0; 64]);
        unsafe { self.real.cuIpcGetMemHandle(&mut handle, address) }.map(|()| handle)
    }

    fn open_ipc_handle(&mut self, handle: IpcHandle, _bytes: u64) -> Result<u64> {
        let mut address = 0;
        unsafe { self.real.cuIpcOpenMemHandle_v2(&mut address, handle, 1) }.map(|()| address)
    }

    fn export(&mut self, allocation: Handle) -> Result<RawFd> {
        let mut descriptor = -1;
        unsafe {
            self.real.cuMemExportToShareableHandle(&mut descriptor, allocation, DESCRIPTOR, 0)
        }?;
        Ok(descriptor)
    }

    fn import(&mut self, descriptor: RawFd) -> Result<Handle> {
        let (mut allocation, number) = (0, descriptor as usize);
        unsafe { self.real.cuMemImportFromShareableHandle(&mut allocation, number, DESCRIPTOR) }?;
        Ok(allocation)
    }

    fn map(&mut self, address: u64, bytes: u64, allocation: Handle) -> Result {
        unsafe { self.real.cuMemMap(address, bytes, 0, allocation, 0) }
    }

    fn grant(&mut self, address: u64, bytes: u64) -> Result {
        unsafe { self.real.cuMemSetAccess(address, bytes, &Access::read_write(self.device), 1) }
    }

    fn unmap(&mut self, address: u64, bytes: u64) -> Result {
        unsafe { self.real.cuMemUnmap(address, bytes) }
    }
}
