//! libcuda. A strict [`driver::Driver`] checks every call, and a [`Backend`] does the work: either
//! the CPU, or a real GPU.

mod code;
mod driver;
mod exports;
mod forwarded;
mod kernels;
mod ordinals;
mod simulated;
mod streams;
#[cfg(test)]
mod tests;
mod work;

use std::ffi::c_void;

use kernels::Kernel;
use work::Job;

type Result<T = ()> = std::result::Result<T, u32>;

/// A module, function, stream or event, or the address of an allocation.
type Handle = u64;

/// What a handle stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Resource {
    Module,
    Function { module: Handle, kernel: Kernel },
    Stream { flags: u32 },
    Event { flags: u32 },
    Memory { bytes: u64 },
    Pinned { bytes: u64, flags: u32 },
}

/// Carries out calls that the driver has found to be valid.
trait Backend: Send {
    fn attribute(&self, gpu: usize, which: u32) -> Result<i32>;

    fn retain_context(&mut self) -> Result {
        Ok(())
    }

    fn release_context(&mut self) -> Result {
        Ok(())
    }

    fn enter_context(&mut self) -> Result {
        Ok(())
    }

    /// `image` is a module's code, and null for anything else.
    fn create(&mut self, resource: Resource, image: *const c_void) -> Result<Handle>;

    fn destroy(&mut self, handle: Handle, resource: Resource) -> Result;

    /// A job has been queued.
    fn submit(&mut self, stream: Handle, job: &Job) -> Result;

    /// The stream is being synchronised, and these are its jobs.
    fn finish(&mut self, stream: Handle, jobs: &[Job]) -> Result;

    fn elapsed_ms(&self, start: Handle, end: Handle) -> Result<f32>;
}
