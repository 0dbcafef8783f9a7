//! One opened GPU: its context, kernels, streams and buffers, each made once.
//!
//! One stream fills and checks memory. The other streams, called lanes, carry the transfers under
//! test. The streams are synchronised only by explicit calls to `finish`.

use std::cell::OnceCell;
use std::ffi::{CStr, c_void};
use std::ptr;

use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUfunction, CUmodule,
};
use serde::{Deserialize, Serialize};

use super::api::cu;
use super::multicast::Member;
use super::owned::{Owned, own};
use super::sharing::{Exported, Mapping};
use super::stream::Stream;
use super::{CallError, Result, Tally, code, driver, memory, numa};
use crate::snapshot::IdSet;

const PTX: &str = concat!(include_str!("../../../data/kernels/kernels.ptx"), "\0");
const ATOMICS_PTX: &str = concat!(include_str!("../../../data/kernels/atomics.ptx"), "\0");

/// How to open a GPU.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Setup {
    /// The size of each buffer.
    pub(crate) bytes: usize,
    /// The number of buffers in host memory. Each has its own lane, and there is at least one lane.
    pub(crate) host_buffers: u8,
    pub(crate) timed: bool,
    /// The NUMA node on which to allocate the host memory.
    pub(crate) node: Option<u32>,
    pub(crate) cpus: IdSet,
}

/// The fields are dropped in this order, so the context goes last.
pub(crate) struct Gpu {
    pub(super) bytes: usize,
    pub(super) host_buffers: u8,
    pub(super) blocks: u32,
    pub(super) kernels: Kernels,
    /// Another process's buffer.
    pub(super) mapped: Option<Mapping>,
    pub(super) exported: Option<Exported>,
    pub(super) multicast: Option<Member>,
    /// The shared buffer, the local buffer, then a tally. This is plain `cuMemAlloc` memory,
    /// because enabling peer access exposes no other kind.
    pub(super) memory: Owned<CUdeviceptr>,
    /// The host buffers, then a tally.
    pub(super) pinned: Owned<*mut c_void>,
    pub(super) fills: Stream,
    lanes: Vec<Stream>,
    _module: Owned<CUmodule>,
    /// The module with the atomics kernel. It does not compile for old GPUs, so it is loaded only
    /// when it is first needed.
    atomics: OnceCell<Owned<CUmodule>>,
    pub(super) context: CUcontext,
    pub(super) device: Owned<CUdevice>,
}

// SAFETY: CUDA's handles are valid on any thread, and each method makes the context current first.
unsafe impl Send for Gpu {}

pub(super) struct Kernels {
    pub(super) fill: CUfunction,
    pub(super) copy: CUfunction,

    pub(super) check: CUfunction,
    pub(super) chase: CUfunction,
    pub(super) send: CUfunction,
    pub(super) receive: CUfunction,
}

impl Gpu {
    pub(crate) fn open(device: CUdevice, setup: &Setup) -> Result<Self> {
        const MAPPED: u32 = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        const PROCESSORS: CUdevice_attribute =
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;

        let Setup { bytes, host_buffers, timed, node, ref cpus } = *setup;
        memory::require_size(bytes, memory::LARGEST)?;
        let on_gpu = 2 * bytes + size_of::<Tally>();
        let on_host = usize::from(host_buffers) * bytes + size_of::<Tally>();
        let mut context = ptr::null_mut();
        // SAFETY: `context` outlives the calls, and their other arguments are numbers or static
        // text.
        unsafe {
            cu!(cuDevicePrimaryCtxRetain(&mut context, device))?;
            let retained = Owned::new(device, |device| cu!(cuDevicePrimaryCtxRelease_v2(device)));
            cu!(cuCtxSetCurrent(context))?;
            let module = own!(cuModuleLoadData(PTX.as_ptr().cast()), cuModuleUnload)?;
            let pin = || own!(cuMemHostAlloc(on_host, MAPPED), cuMemFreeHost);
            Ok(Self {
                bytes,
                host_buffers,
                blocks: driver::attribute(device, PROCESSORS)?,
                kernels: Kernels::find(&module)?,
                mapped: None,
                exported: None,
                multicast: None,
                memory: own!(cuMemAlloc_v2(on_gpu), cuMemFree_v2)?,
                pinned: numa::near(node, cpus, pin)?,
                fills: Stream::new(false)?,
                lanes: (0..host_buffers.max(1))
                    .map(|_| Stream::new(timed))
                    .collect::<Result<_>>()?,
                _module: module,
                atomics: OnceCell::new(),
                context,
                device: retained,
            })
        }
    }

    /// Frees everything except the context, for a process that is about to exit. Linux reclaims a
    /// context in 20% less time than libcuda needs to release it.
    pub(crate) fn close_before_exit(mut self) {
        self.device.abandon();
    }

    pub(crate) fn host_node(&self) -> Option<u32> {
        numa::node_of(self.pinned.raw())
    }

    /// Enables access in one direction only. Over PCIe, a GPU can have only eight peers at a time.
    pub(crate) fn enable_peer(&self, peer: &Self) -> Result<()> {
        self.enter()?;
        // SAFETY: the peer's context is live.
        match unsafe { cu!(cuCtxEnablePeerAccess(peer.context, 0)) } {
            Err(CallError { code: Some(code::ALREADY_ENABLED), .. }) => Ok(()),
            result => result,
        }
    }

    pub(crate) fn disable_peer(&self, peer: &Self) -> Result<()> {
        self.enter()?;
        // SAFETY: the peer's context is live.
        unsafe { cu!(cuCtxDisablePeerAccess(peer.context)) }
    }

    pub(super) fn enter(&self) -> Result<()> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { cu!(cuCtxSetCurrent(self.context)) }
    }

    /// The kernel `add`. The context must be current.
    pub(super) fn adder(&self) -> Result<CUfunction> {
        if let Some(module) = self.atomics.get() {
            return kernel(module, c"add");
        }
        // SAFETY: the text is static.
        let module =
            unsafe { own!(cuModuleLoadData(ATOMICS_PTX.as_ptr().cast()), cuModuleUnload) }?;
        kernel(self.atomics.get_or_init(|| module), c"add")
    }

    pub(super) fn lane(&self, number: u8) -> Result<&Stream> {
        let lane = self.lanes.get(usize::from(number));
        lane.ok_or_else(|| {
            CallError::without_code(format!("there is no transfer stream number {number}"))
        })
    }

    pub(super) fn streams(&self) -> impl Iterator<Item = &Stream> {
        self.lanes.iter().chain([&self.fills])
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // The fields are released in the current context, so make ours current. Queued work must
        // finish before its memory is freed.
        let _ = self.enter();
        for stream in self.streams().filter(|stream| stream.is_busy()) {
            let _ = stream.finish();
        }
    }
}

impl Kernels {
    fn find(module: &Owned<CUmodule>) -> Result<Self> {
        Ok(Self {
            fill: kernel(module, c"fill")?,
            copy: kernel(module, c"copy")?,
            check: kernel(module, c"check")?,
            chase: kernel(module, c"chase")?,
            send: kernel(module, c"send")?,
            receive: kernel(module, c"receive")?,
        })
    }
}

fn kernel(module: &Owned<CUmodule>, name: &CStr) -> Result<CUfunction> {
    let mut function = ptr::null_mut();
    // SAFETY: the module is loaded, and the other arguments outlive the call.
    unsafe { cu!(cuModuleGetFunction(&mut function, module.raw(), name.as_ptr())) }?;
    Ok(function)
}
