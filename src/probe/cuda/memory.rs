//! The memory that a GPU can reach. Every address and size is checked here, before it is used.

use std::slice;

use cudarc::driver::sys::{CUcontext, CUdeviceptr};
use serde::{Deserialize, Serialize};

use super::api::cu;
use super::sharing::Mapping;
use super::stream::Stream;
use super::{CallError, Gpu, Result, Tally};

/// The largest buffer size. The kernels count words in 32-bit integers.
pub(super) const LARGEST: usize = 4 << 30;
/// The kernels move this many bytes at a time.
pub(super) const QUAD: usize = 16;

/// One of a GPU's own buffers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Buffer {
    /// The GPU's own end of a transfer to or from other memory.
    Local,
    /// The buffer that other GPUs access, directly or through a legacy IPC handle.
    Shared,
    /// The buffer that other processes access through an exported file descriptor.
    Exported,
    /// Pinned host memory. With unified addressing the GPU uses the host's address.
    Host(u8),
}

/// Any buffer that a GPU can reach.
#[derive(Clone, Copy)]
pub(crate) enum Far<'a> {
    Own(Buffer),
    /// The shared buffer of a GPU in this process.
    Peer(&'a Gpu),
    /// The buffer that the GPU has mapped from another process.
    Mapped,
}

/// The start of a buffer that has been checked to have the requested size.
#[derive(Clone, Copy)]
pub(super) struct Pointer {
    pub(super) address: CUdeviceptr,
    /// The context in which it is allocated or mapped.
    pub(super) context: CUcontext,
}

pub(super) fn require_size(bytes: usize, room: usize) -> Result<()> {
    if bytes == 0 || bytes > room || !bytes.is_multiple_of(QUAD) {
        return Err(CallError::without_code(format!(
            "{bytes} bytes is not a valid size for a test buffer"
        )));
    }
    Ok(())
}

impl Gpu {
    /// The address of a buffer, after checking that it has room for `bytes`.
    pub(super) fn locate(&self, far: Far<'_>, bytes: usize) -> Result<Pointer> {
        let nth = |start: u64, number: u8| {
            Some((start + u64::from(number) * self.bytes as u64, self.bytes))
        };
        let found = match far {
            Far::Peer(peer) => return peer.locate(Far::Own(Buffer::Shared), bytes),
            Far::Mapped => self.mapped.as_ref().map(Mapping::extent),
            Far::Own(Buffer::Exported) => self.exported.as_ref().map(|own| own.mapping.extent()),
            Far::Own(Buffer::Shared) => nth(self.memory.raw(), 0),
            Far::Own(Buffer::Local) => nth(self.memory.raw(), 1),
            Far::Own(Buffer::Host(number)) if number < self.host_buffers => {
                nth(self.pinned.raw() as u64, number)
            }
            Far::Own(Buffer::Host(_)) => None,
        };
        let (address, room) =
            found.ok_or_else(|| CallError::without_code("the test buffer does not exist"))?;
        require_size(bytes, room)?;
        Ok(Pointer { address, context: self.context })
    }

    /// Runs `work` on the CPU with the first `bytes` of a host buffer.
    pub(super) fn with_host_words<T>(
        &self,
        number: u8,
        bytes: usize,
        work: impl FnOnce(&mut [u32]) -> T + Send,
    ) -> Result<T> {
        let place = self.locate(Far::Own(Buffer::Host(number)), bytes)?;
        self.require_idle()?;
        // SAFETY: `locate` has checked the size, and buffers start at multiples of `QUAD` in a
        // page-aligned allocation. Only this GPU can reach the buffer, and it is idle. `work` is
        // `Send` and a `Gpu` is not `Sync`, so `work` can neither queue more nor borrow this again.
        Ok(work(unsafe { slice::from_raw_parts_mut(place.address as *mut u32, bytes / 4) }))
    }

    /// Clears the tally, lets `count` queue the kernel that fills it, and fetches it.
    pub(super) fn tally(
        &self,
        stream: &Stream,
        count: impl FnOnce(CUdeviceptr) -> Result<()>,
    ) -> Result<Tally> {
        const SIZE: usize = size_of::<Tally>();

        self.require_idle()?;
        let on_gpu = self.memory.raw() + 2 * self.bytes as u64;
        // SAFETY: both allocations end with room for a tally, at a multiple of `QUAD`. The CPU
        // touches the host's tally only while the GPU is idle: before the work is queued, and after
        // it has finished.
        unsafe {
            let host_bytes = usize::from(self.host_buffers) * self.bytes;
            let on_host = self.pinned.raw().byte_add(host_bytes).cast::<Tally>();
            on_host.write_volatile(Tally::default());
            cu!(cuMemsetD32Async(on_gpu, 0, SIZE / 4, stream.for_work()))?;
            count(on_gpu)?;
            cu!(cuMemcpyAsync(on_host as CUdeviceptr, on_gpu, SIZE, stream.for_work()))?;
            stream.finish()?;
            Ok(on_host.read_volatile())
        }
    }

    pub(super) fn require_idle(&self) -> Result<()> {
        if self.streams().any(Stream::is_busy) {
            return Err(CallError::without_code("the GPU still has work queued"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_must_be_whole_quads_within_the_buffer() {
        let fits = |bytes| require_size(bytes, 4096).is_ok();
        assert_eq!(
            [16, 4096, 0, 4, 4100, 4112].map(fits),
            [true, true, false, false, false, false]
        );
    }
}
