//! libcuda. A strict [`driver::Driver`] checks every call, and a [`Backend`] does the work: either
//! the CPU, or a real GPU.

mod abi;
mod code;
mod driver;
mod exports;
mod faults;
mod forwarded;
mod kernels;
mod ordinals;
mod resource;
mod sharing;
mod simulated;
mod streams;
#[cfg(test)]
mod tests;
mod work;

pub use exports::current_gpu;

use std::ffi::c_void;
use std::os::fd::RawFd;

use abi::{Access, DESCRIPTOR, IpcHandle, Properties};
use resource::Resource;
use work::Job;

type Result<T = ()> = std::result::Result<T, u32>;

/// A module, function, stream or event, or the address of an allocation.
type Handle = u64;

/// Makes a context. It is slow on a real GPU, so it runs without the driver's lock.
type ContextMaker = Box<dyn FnOnce() -> Result<Handle>>;

/// Carries out calls that the driver has found to be valid.
trait Backend: Send {
    fn attribute(&self, gpu: usize, which: u32) -> Result<i32>;

    fn context_maker(&self) -> ContextMaker {
        Box::new(|| Ok(0))
    }

    fn release_context(&mut self, _context: Handle) -> Result {
        Ok(())
    }

    fn enter_context(&mut self, _context: Handle) -> Result {
        Ok(())
    }

    /// `image` is a module's code, and null for anything else.
    fn create(&mut self, resource: Resource, image: *const c_void) -> Result<Handle>;

    fn destroy(&mut self, handle: Handle, resource: Resource) -> Result;

    /// Called when a job has been queued.
    fn submit(&mut self, stream: Handle, job: &Job) -> Result;

    /// Called when the stream is synchronised, with the jobs that were queued on it.
    fn finish(&mut self, stream: Handle, jobs: &[Job]) -> Result;

    fn elapsed_ms(&self, start: Handle, end: Handle) -> Result<f32>;

    fn ipc_handle(&mut self, address: u64, bytes: u64) -> Result<IpcHandle>;

    fn open_ipc_handle(&mut self, handle: IpcHandle, bytes: u64) -> Result<u64>;

    fn export(&mut self, allocation: Handle) -> Result<RawFd>;

    fn import(&mut self, descriptor: RawFd) -> Result<Handle>;

    fn map(&mut self, address: u64, bytes: u64, allocation: Handle) -> Result;

    fn grant(&mut self, address: u64, bytes: u64) -> Result;

    fn unmap(&mut self, address: u64, bytes: u64) -> Result;
}
