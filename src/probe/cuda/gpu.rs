//! One opened GPU: its context, kernels, streams and buffers, each made once.
//!
//! It has two streams. One fills and checks memory; the other carries the transfers under test.
//! Nothing orders them but the explicit calls to `finish_fills` and `finish_transfers`.

use std::ffi::{CStr, c_void};
use std::{ptr, slice};

use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction, CUmodule,
    CUstream,
};
use serde::{Deserialize, Serialize};

use super::api::{self, cu};
use super::pattern::{self, Fill, Tally};
use super::{driver, numa};
use crate::snapshot::{Failure, IdSet};

const PTX: &str = concat!(include_str!("../../../data/kernels/kernels.ptx"), "\0");
const BLOCK_THREADS: u32 = 512;

type Result<T> = std::result::Result<T, Failure>;

/// How to open a GPU.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Setup {
    /// The size of each buffer: a multiple of 16.
    pub(crate) bytes: usize,
    /// How many events to make, for timing.
    pub(crate) events: usize,
    /// Where its host memory should lie.
    pub(crate) node: Option<u32>,
    pub(crate) cpus: IdSet,
}

/// A handle that is given back to the driver when it is dropped.
struct Owned<T: Copy> {
    raw: T,
    release: unsafe extern "C" fn(T) -> u32,
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `raw` came from the call that `release` undoes, and is released only here.
        unsafe { (self.release)(self.raw) };
    }
}

/// Makes a call whose first argument receives a new handle, and owns that.
macro_rules! own {
    ($create:ident($($argument:expr),*), $release:ident) => {{
        let mut raw = Default::default();
        // SAFETY: `raw` outlives the call, and the other arguments are numbers or static text.
        unsafe { cu!($create(&mut raw, $($argument),*)) }?;
        Owned { raw, release: api::get()?.$release }
    }};
}

/// One of a GPU's three buffers. It borrows the GPU, so it cannot outlive the memory.
#[derive(Clone, Copy)]
pub(crate) struct Buffer<'a> {
    pub(crate) gpu: &'a Gpu,
    address: CUdeviceptr,
    on_host: bool,
}

/// The fields are dropped in this order, so the context goes last.
pub(crate) struct Gpu {
    bytes: usize,
    blocks: u32,
    kernels: Kernels,
    /// Two buffers, then a tally. Plain memory, as enabling peer access exposes no other kind.
    memory: Owned<CUdeviceptr>,
    /// One buffer, then a tally.
    pinned: Owned<*mut c_void>,
    events: Vec<Owned<CUevent>>,
    fills: Owned<CUstream>,
    transfers: Owned<CUstream>,
    _module: Owned<CUmodule>,
    context: CUcontext,
    _retained: Owned<CUdevice>,
}

struct Kernels {
    fill: CUfunction,
    copy: CUfunction,
    check: CUfunction,
    chase: CUfunction,
}

impl Gpu {
    pub(crate) fn open(device: CUdevice, setup: &Setup) -> Result<Self> {
        const NON_BLOCKING: u32 = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        const MAPPED: u32 = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;

        let mut context = ptr::null_mut();
        // SAFETY: `context` outlives the call.
        unsafe { cu!(cuDevicePrimaryCtxRetain(&mut context, device)) }?;
        let retained = Owned { raw: device, release: api::get()?.cuDevicePrimaryCtxRelease_v2 };
        // SAFETY: the context was just retained.
        unsafe { cu!(cuCtxSetCurrent(context)) }?;

        let module = own!(cuModuleLoadData(PTX.as_ptr().cast()), cuModuleUnload);
        let kernel = |name: &CStr| -> Result<CUfunction> {
            let mut function = ptr::null_mut();
            // SAFETY: the module is loaded, and the other arguments outlive the call.
            unsafe { cu!(cuModuleGetFunction(&mut function, module.raw, name.as_ptr())) }?;
            Ok(function)
        };
        let event =
            |_: usize| -> Result<Owned<CUevent>> { Ok(own!(cuEventCreate(0), cuEventDestroy_v2)) };
        let (bytes, tally) = (setup.bytes, size_of::<Tally>());
        let processors = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
        Ok(Self {
            bytes,
            blocks: driver::attribute(device, processors)?,
            kernels: Kernels {
                fill: kernel(c"fill")?,
                copy: kernel(c"copy")?,
                check: kernel(c"check")?,
                chase: kernel(c"chase")?,
            },
            memory: own!(cuMemAlloc_v2(2 * bytes + tally), cuMemFree_v2),
            pinned: numa::near(setup.node, &setup.cpus, || -> Result<Owned<*mut c_void>> {
                Ok(own!(cuMemHostAlloc(bytes + tally, MAPPED), cuMemFreeHost))
            })?,
            events: (0..setup.events).map(event).collect::<Result<_>>()?,
            fills: own!(cuStreamCreate(NON_BLOCKING), cuStreamDestroy_v2),
            transfers: own!(cuStreamCreate(NON_BLOCKING), cuStreamDestroy_v2),
            _module: module,
            context,
            _retained: retained,
        })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The buffer that it uses when it accesses other memory.
    pub(crate) fn local(&self) -> Buffer<'_> {
        Buffer { gpu: self, address: self.memory.raw, on_host: false }
    }

    /// The buffer that others access.
    pub(crate) fn shared(&self) -> Buffer<'_> {
        Buffer { gpu: self, address: self.memory.raw + self.bytes as u64, on_host: false }
    }

    /// Its pinned host memory. With unified addressing the GPU uses the host's address.
    pub(crate) fn host(&self) -> Buffer<'_> {
        Buffer { gpu: self, address: self.pinned.raw as CUdeviceptr, on_host: true }
    }

    pub(crate) fn host_node(&self) -> Option<u32> {
        numa::node_of(self.pinned.raw)
    }

    /// Access is one-way, and PCIe allows only eight peers at a time.
    pub(crate) fn set_peer_access(&self, peer: &Self, enabled: bool) -> Result<()> {
        self.enter()?;
        // SAFETY: the peer's context is live.
        let result = unsafe {
            if enabled {
                cu!(cuCtxEnablePeerAccess(peer.context, 0))
            } else {
                cu!(cuCtxDisablePeerAccess(peer.context))
            }
        };
        match result {
            Err(Failure::Error { code: Some(api::code::ALREADY_ENABLED), .. }) => Ok(()),
            result => result,
        }
    }

    pub(crate) fn finish_fills(&self) -> Result<()> {
        self.finish(&self.fills)
    }

    pub(crate) fn finish_transfers(&self) -> Result<()> {
        self.finish(&self.transfers)
    }

    /// Queues a transfer that this GPU's processors carry out.
    pub(crate) fn copy_by_kernel(&self, to: Buffer<'_>, from: Buffer<'_>) -> Result<()> {
        let arguments = [to.address, from.address, self.quads()];
        self.launch(self.kernels.copy, &self.transfers, self.grid(), arguments)
    }

    /// Queues a transfer for this GPU's copy engine.
    pub(crate) fn copy_by_engine(&self, to: Buffer<'_>, from: Buffer<'_>) -> Result<()> {
        self.enter()?;
        let (bytes, stream) = (self.bytes, self.transfers.raw);
        // SAFETY: both buffers are live, and every GPU's have the same size.
        unsafe {
            if ptr::eq(to.gpu, from.gpu) {
                cu!(cuMemcpyAsync(to.address, from.address, bytes, stream))
            } else {
                let (to_context, from_context) = (to.gpu.context, from.gpu.context);
                cu!(cuMemcpyPeerAsync(
                    to.address,
                    to_context,
                    from.address,
                    from_context,
                    bytes,
                    stream
                ))
            }
        }
    }

    /// Queues one of the events among the transfers.
    pub(crate) fn mark(&self, event: usize) -> Result<()> {
        self.enter()?;
        // SAFETY: the event and the stream are this GPU's.
        unsafe { cu!(cuEventRecord(self.events[event].raw, self.transfers.raw)) }
    }

    /// The time from an event to the next.
    pub(crate) fn seconds_after(&self, event: usize) -> Result<f64> {
        self.enter()?;
        let (mut ms, start, end) = (0.0, self.events[event].raw, self.events[event + 1].raw);
        // SAFETY: the events are live, and `ms` outlives the call.
        unsafe { cu!(cuEventElapsedTime(&mut ms, start, end)) }.map(|()| f64::from(ms) / 1e3)
    }

    /// Checks any buffer that this GPU can reach, in a launch of its own.
    pub(crate) fn inspect(&self, buffer: Buffer<'_>, seed: u32) -> Result<Tally> {
        self.tally(&self.fills, |tally| {
            let arguments = [buffer.address, self.quads(), seed.into(), tally];
            self.launch(self.kernels.check, &self.fills, self.grid(), arguments)
        })
    }

    /// Makes dependent loads between events 0 and 1. Returns how many, and their tally.
    pub(crate) fn chase(&self, buffer: Buffer<'_>, seed: u32) -> Result<(u64, Tally)> {
        // Each load has a cache line of its own.
        const STRIDE_WORDS: u64 = 64;
        let loads = (self.bytes as u64 / 4 / STRIDE_WORDS).min(4096);
        let tally = self.tally(&self.transfers, |tally| {
            let arguments = [buffer.address, loads, STRIDE_WORDS, seed.into(), tally];
            self.mark(0)?;
            self.launch(self.kernels.chase, &self.transfers, (1, 1), arguments)?;
            self.mark(1)
        })?;
        Ok((loads, tally))
    }

    /// Clears the tally, lets `count` queue the kernel that fills it, and fetches it.
    fn tally(
        &self,
        stream: &Owned<CUstream>,
        count: impl FnOnce(CUdeviceptr) -> Result<()>,
    ) -> Result<Tally> {
        const SIZE: usize = size_of::<Tally>();
        let on_gpu = self.memory.raw + 2 * self.bytes as u64;
        self.enter()?;
        // SAFETY: both allocations end in room for a tally, aligned to 16 bytes. The host's is
        // touched only while no copy into it is queued.
        unsafe {
            let on_host = self.pinned.raw.byte_add(self.bytes).cast::<Tally>();
            on_host.write_volatile(Tally::default());
            cu!(cuMemsetD32Async(on_gpu, 0, SIZE / 4, stream.raw))?;
            count(on_gpu)?;
            cu!(cuMemcpyAsync(on_host as CUdeviceptr, on_gpu, SIZE, stream.raw))?;
            self.finish(stream)?;
            Ok(on_host.read_volatile())
        }
    }

    /// The driver reads as many bytes of each argument as the kernel declares, which on these
    /// little-endian machines are the low ones.
    fn launch<const N: usize>(
        &self,
        kernel: CUfunction,
        stream: &Owned<CUstream>,
        (blocks, threads): (u32, u32),
        mut arguments: [u64; N],
    ) -> Result<()> {
        self.enter()?;
        let mut pointers = arguments.each_mut().map(|argument| ptr::from_mut(argument).cast());
        let (pointers, extra) = (pointers.as_mut_ptr(), ptr::null_mut());
        // SAFETY: each caller passes the arguments of kernels.cu, within live buffers.
        unsafe {
            cu!(cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream.raw, pointers, extra))
        }
    }

    fn grid(&self) -> (u32, u32) {
        (self.blocks, BLOCK_THREADS)
    }

    fn quads(&self) -> u64 {
        self.bytes as u64 / 16
    }

    fn finish(&self, stream: &Owned<CUstream>) -> Result<()> {
        self.enter()?;
        // SAFETY: the stream is live.
        unsafe { cu!(cuStreamSynchronize(stream.raw)) }
    }

    fn enter(&self) -> Result<()> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { cu!(cuCtxSetCurrent(self.context)) }
    }

    fn with_host_words<T>(&self, work: impl FnOnce(&mut [u32]) -> T) -> T {
        // SAFETY: the allocation is this large and page-aligned, one thread uses a `Gpu`, and
        // transfers are finished before their buffers are filled or checked.
        work(unsafe { slice::from_raw_parts_mut(self.pinned.raw.cast(), self.bytes / 4) })
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // The fields are released in whichever context is current.
        let _ = self.enter();
    }
}

/// The owner fills and checks its own memory: the CPU for the host's, and the GPU for its own.
impl<'a> Buffer<'a> {
    /// Returns the GPU whose `finish_fills` must follow, if any.
    pub(crate) fn fill(self, seed: u32, with: Fill) -> Result<Option<&'a Gpu>> {
        let gpu = self.gpu;
        if self.on_host {
            gpu.with_host_words(|words| pattern::fill(words, seed, with));
            return Ok(None);
        }
        let arguments = [self.address, gpu.quads(), seed.into(), with.flip().into()];
        gpu.launch(gpu.kernels.fill, &gpu.fills, gpu.grid(), arguments).map(|()| Some(gpu))
    }

    pub(crate) fn check(self, seed: u32) -> Result<Tally> {
        if self.on_host {
            return Ok(self.gpu.with_host_words(|words| pattern::check(words, seed)));
        }
        self.gpu.inspect(self, seed)
    }
}
