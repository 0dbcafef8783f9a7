//! The calls into libnccl. Their constants and signatures have not changed since NCCL 2.7.

use std::error::Error;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::{mem, ptr};

use cudarc::driver::sys::{CUdeviceptr, CUstream};

use super::{CallError, Result};
use crate::snapshot::{NcclLibrary, NcclStep};
use libloading::Library;

type Comm = *mut c_void;

const UINT32: c_int = 3;
const SUM: c_int = 0;

#[repr(C)]
struct UniqueId([u8; 128]);

macro_rules! bind {
    ($($name:ident($($argument:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Api {
            ncclGetErrorString: unsafe extern "C" fn(c_int) -> *const c_char,
            $($name: unsafe extern "C" fn($($argument),*) -> c_int,)*
        }

        impl Api {
            /// # Safety
            /// Any of these symbols that `library` has are NCCL's.
            unsafe fn bind(library: &'static Library) -> Option<Self> {
                // SAFETY: the caller guarantees the conditions under `# Safety`.
                unsafe {
                    Some(Self {
                        ncclGetErrorString: *library.get("ncclGetErrorString").ok()?,
                        $($name: *library.get(stringify!($name)).ok()?,)*
                    })
                }
            }
        }
    };
}

bind! {
    ncclGetVersion(*mut c_int);
    ncclGetUniqueId(*mut UniqueId);
    ncclCommInitRank(*mut Comm, c_int, UniqueId, c_int);
    ncclAllReduce(CUdeviceptr, CUdeviceptr, usize, c_int, c_int, Comm, CUstream);
    ncclAllGather(CUdeviceptr, CUdeviceptr, usize, c_int, Comm, CUstream);
    ncclSend(CUdeviceptr, usize, c_int, c_int, Comm, CUstream);
    ncclRecv(CUdeviceptr, usize, c_int, c_int, Comm, CUstream);
    ncclGroupStart();
    ncclGroupEnd();
}

macro_rules! nccl {
    ($nccl:ident.$name:ident($($argument:expr),*)) => {
        $nccl.conclude(stringify!($name), ($nccl.api.$name)($($argument),*))
    };
}

/// A loaded NCCL. Its communicator lasts until the process ends.
pub(crate) struct Nccl {
    api: Api,
    comm: Comm,
    pub(super) rank: usize,
    pub(super) ranks: usize,
}

impl Nccl {
    pub(crate) fn load(path: &Path) -> Result<(Self, NcclLibrary)> {
        // SAFETY: this runs the initialisers of the library that the job would load, which is never
        // closed.
        unsafe {
            let library = Library::new(path).map_err(|error| {
                CallError::without_code(error.source().unwrap_or(&error).to_string())
            })?;
            let library = Box::leak(library.into());
            let is_wrong =
                || CallError::without_code(format!("{} is not NCCL 2.7 or later", path.display()));
            let api = Api::bind(library).ok_or_else(is_wrong)?;
            let nccl = Self { api, comm: ptr::null_mut(), rank: 0, ranks: 0 };
            let (mut version, mut found): (c_int, libc::Dl_info) = (0, mem::zeroed());
            nccl!(nccl.ncclGetVersion(&mut version))?;
            libc::dladdr(nccl.api.ncclGetVersion as *const c_void, &mut found);
            Ok((nccl, NcclLibrary { path: text(found.dli_fname), version: version.unsigned_abs() }))
        }
    }

    /// Starts listening for the ranks, and returns the unique id that they need to join.
    pub(crate) fn make_unique_id(&self) -> Result<Vec<u8>> {
        let mut id = UniqueId([0; 128]);
        // SAFETY: `id` outlives the call.
        unsafe { nccl!(self.ncclGetUniqueId(&mut id)) }?;
        Ok(id.0.into())
    }

    /// The GPU's context must be current.
    pub(super) fn join(&mut self, unique_id: &[u8], rank: usize, ranks: usize) -> Result<()> {
        let id = unique_id
            .try_into()
            .map_err(|_| CallError::without_code("NCCL's unique id is missing"))?;
        let mut comm = ptr::null_mut();
        // SAFETY: `comm` outlives the call.
        unsafe {
            nccl!(self.ncclCommInitRank(&mut comm, ranks as c_int, UniqueId(id), rank as c_int))
        }?;
        (self.comm, self.rank, self.ranks) = (comm, rank, ranks);
        Ok(())
    }

    /// Queues a collective in which each rank has a `share` of the words.
    ///
    /// # Safety
    /// This rank has joined the communicator, and both buffers have room for the shares of all
    /// ranks.
    pub(super) unsafe fn queue(
        &self,
        step: NcclStep,
        [from, to]: [CUdeviceptr; 2],
        share: usize,
        stream: CUstream,
    ) -> Result<()> {
        let &Self { comm, ranks, .. } = self;
        // SAFETY: the caller guarantees the conditions under `# Safety`.
        unsafe {
            match step {
                NcclStep::Start | NcclStep::AllReduce => {
                    nccl!(self.ncclAllReduce(from, to, share * ranks, UINT32, SUM, comm, stream))
                }
                NcclStep::AllGather => {
                    nccl!(self.ncclAllGather(from, to, share, UINT32, comm, stream))
                }
                NcclStep::SendReceive => {
                    nccl!(self.ncclGroupStart())?;
                    for peer in 0..ranks {
                        let (offset, peer) = ((4 * share * peer) as u64, peer as c_int);
                        nccl!(self.ncclSend(from + offset, share, UINT32, peer, comm, stream))?;
                        nccl!(self.ncclRecv(to + offset, share, UINT32, peer, comm, stream))?;
                    }
                    nccl!(self.ncclGroupEnd())
                }
            }
        }
    }

    /// Converts NCCL's result code into a `Result`. The error has no `code`, because that field is
    /// for CUDA's codes.
    fn conclude(&self, call: &str, result: c_int) -> Result<()> {
        if result == 0 {
            return Ok(());
        }
        // SAFETY: `ncclGetErrorString` returns a static string for any number.
        let words = unsafe { text((self.api.ncclGetErrorString)(result)) };
        let words = words.split(" (run with").next().unwrap_or_default();
        Err(CallError::without_code(format!("{call} failed with error {result} ({words})")))
    }
}

/// # Safety
/// `pointer` is null, or points to a C string.
unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller guarantees the conditions under `# Safety`.
    let text = if pointer.is_null() { c"" } else { unsafe { CStr::from_ptr(pointer) } };
    text.to_string_lossy().into()
}
