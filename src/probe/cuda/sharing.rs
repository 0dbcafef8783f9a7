//! Shares a buffer with another process, by the two mechanisms that jobs use: a legacy IPC handle,
//! or an exported file descriptor.

use std::ffi::{c_char, c_int, c_void};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;

use cudarc::driver::sys::{
    CUdeviceptr, CUipcMem_flags, CUipcMemHandle, CUmemAccess_flags, CUmemAccessDesc,
    CUmemAllocationGranularity_flags, CUmemAllocationHandleType, CUmemAllocationProp,
    CUmemAllocationProp_st__bindgen_ty_1, CUmemAllocationType, CUmemGenericAllocationHandle,
    CUmemLocation, CUmemLocationType,
};
use serde::{Deserialize, Serialize};

use super::api::cu;
use super::owned::{Owned, own};
use super::{CallError, Gpu, Result};

pub(super) const DESCRIPTOR: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// What another process needs to map a buffer. Only the buffer's owner creates a ticket, so its
/// size can be trusted.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Ticket {
    bytes: usize,
    /// A legacy IPC handle. If there is none, a file descriptor is sent with the ticket.
    ipc_handle: Option<Vec<c_char>>,
}

/// A buffer that is mapped into this process.
pub(super) enum Mapping {
    Ipc {
        address: Owned<CUdeviceptr>,
        bytes: usize,
    },
    /// The fields are released in this order.
    Virtual {
        mapped: Owned<(CUdeviceptr, usize)>,
        reserved: Owned<(CUdeviceptr, usize)>,
        allocation: Owned<CUmemGenericAllocationHandle>,
    },
}

/// A buffer from `cuMemCreate`, made when it is first asked for.
pub(super) struct Exported {
    descriptor: OwnedFd,
    pub(super) mapping: Mapping,
}

impl Mapping {
    /// Its address and its size.
    pub(super) fn extent(&self) -> (CUdeviceptr, usize) {
        match self {
            Self::Ipc { address, bytes } => (address.raw(), *bytes),
            Self::Virtual { mapped, .. } => mapped.raw(),
        }
    }

    fn release(self) -> Result<()> {
        match self {
            Self::Ipc { address, .. } => address.release(),
            Self::Virtual { mapped, reserved, allocation } => {
                mapped.release().and(reserved.release()).and(allocation.release())
            }
        }
    }
}

impl Gpu {
    /// Offers the shared buffer through a legacy IPC handle. The handle covers the whole
    /// allocation, and the shared buffer is at its start.
    pub(crate) fn share(&self) -> Result<Ticket> {
        let mut handle = CUipcMemHandle { reserved: [0; 64] };
        self.enter()?;
        // SAFETY: the memory is live, and `handle` outlives the call.
        unsafe { cu!(cuIpcGetMemHandle(&mut handle, self.memory.raw())) }?;
        Ok(Ticket { bytes: self.bytes, ipc_handle: Some(handle.reserved.into()) })
    }

    /// Offers the exported buffer by a file descriptor.
    pub(crate) fn export(&mut self) -> Result<(Ticket, OwnedFd)> {
        self.enter()?;
        let exported = match self.exported.take() {
            Some(exported) => exported,
            None => self.create_exported()?,
        };
        let Exported { descriptor, mapping } = self.exported.insert(exported);
        let copy = descriptor.try_clone().map_err(|error| {
            CallError::without_code(format!("cannot copy a file descriptor: {error}"))
        })?;
        Ok((Ticket { bytes: mapping.extent().1, ipc_handle: None }, copy))
    }

    /// Maps another process's buffer, replacing any earlier mapping.
    pub(crate) fn map(&mut self, ticket: &Ticket, descriptor: Option<OwnedFd>) -> Result<()> {
        const LAZY: u32 = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;

        self.unmap()?;
        let ipc_handle = ticket.ipc_handle.as_deref().and_then(|bytes| bytes.try_into().ok());
        let mapping = if let Some(reserved) = ipc_handle {
            let handle = CUipcMemHandle { reserved };
            // SAFETY: the driver checks the handle.
            let address = unsafe { own!(cuIpcOpenMemHandle_v2(handle, LAZY), cuIpcCloseMemHandle) };
            Mapping::Ipc { address: address?, bytes: ticket.bytes }
        } else {
            self.map_allocation(import(descriptor)?, ticket.bytes)?
        };
        self.mapped = Some(mapping);
        Ok(())
    }

    pub(crate) fn unmap(&mut self) -> Result<()> {
        self.require_idle()?;
        self.enter()?;
        self.mapped.take().map_or(Ok(()), Mapping::release)
    }

    pub(super) fn create_exported(&self) -> Result<Exported> {
        const MINIMUM: CUmemAllocationGranularity_flags =
            CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        let properties = CUmemAllocationProp {
            type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: DESCRIPTOR,
            location: self.location(),
            win32HandleMetaData: ptr::null_mut(),
            allocFlags: CUmemAllocationProp_st__bindgen_ty_1 {
                compressionType: 0,
                gpuDirectRDMACapable: 0,
                usage: 0,
                reserved: [0; 4],
            },
        };
        let mut granularity = 0;
        // SAFETY: both arguments outlive the call.
        unsafe { cu!(cuMemGetAllocationGranularity(&mut granularity, &properties, MINIMUM)) }?;
        let bytes = self.bytes.next_multiple_of(granularity.max(1));
        // SAFETY: `properties` outlives the call.
        let allocation = unsafe { own!(cuMemCreate(bytes, &properties, 0), cuMemRelease) }?;
        let descriptor = descriptor_of(&allocation)?;
        Ok(Exported { descriptor, mapping: self.map_allocation(allocation, bytes)? })
    }

    /// Maps an allocation to a virtual address, and gives this GPU access to it.
    fn map_allocation(
        &self,
        allocation: Owned<CUmemGenericAllocationHandle>,
        bytes: usize,
    ) -> Result<Mapping> {
        let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let (access, mut address) = (CUmemAccessDesc { location: self.location(), flags }, 0);
        // SAFETY: each call works on the range that the one before made, and each is undone once.
        unsafe {
            cu!(cuMemAddressReserve(&mut address, bytes, 0, 0, 0))?;
            let range = (address, bytes);
            let reserved = Owned::new(range, |(at, bytes)| cu!(cuMemAddressFree(at, bytes)));
            cu!(cuMemMap(address, bytes, 0, allocation.raw(), 0))?;
            let mapped = Owned::new(range, |(at, bytes)| cu!(cuMemUnmap(at, bytes)));
            cu!(cuMemSetAccess(address, bytes, &access, 1))?;
            Ok(Mapping::Virtual { mapped, reserved, allocation })
        }
    }

    fn location(&self) -> CUmemLocation {
        let type_ = CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        CUmemLocation { type_, id: self.device.raw() }
    }
}

pub(super) fn descriptor_of(allocation: &Owned<CUmemGenericAllocationHandle>) -> Result<OwnedFd> {
    let mut descriptor: c_int = -1;
    let out = ptr::from_mut(&mut descriptor).cast();
    // SAFETY: for this type of handle the driver writes an `int`.
    unsafe { cu!(cuMemExportToShareableHandle(out, allocation.raw(), DESCRIPTOR, 0)) }?;
    if descriptor < 0 {
        return Err(CallError::without_code(
            "cuMemExportToShareableHandle returned no file descriptor",
        ));
    }
    // SAFETY: the descriptor is new, and the driver leaves closing it to its caller.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

pub(super) fn import(descriptor: Option<OwnedFd>) -> Result<Owned<CUmemGenericAllocationHandle>> {
    let lost = || {
        CallError::without_code(
            "the test process did not receive the file descriptor of the shared memory",
        )
    };
    let descriptor = descriptor.ok_or_else(lost)?;
    let number = descriptor.as_raw_fd() as usize as *mut c_void;
    // SAFETY: for this type of handle the pointer is the descriptor's number.
    unsafe { own!(cuMemImportFromShareableHandle(number, DESCRIPTOR), cuMemRelease) }
}
