//! Creates and binds a multicast object in the order that NCCL uses. One rank creates the object
//! and the others import it. Each rank then adds its GPU and allocates memory. Only when all have
//! done so does each rank bind its memory.

use std::os::fd::OwnedFd;

use cudarc::driver::sys::{
    CUdevice_attribute, CUmemGenericAllocationHandle, CUmulticastGranularity_flags,
    CUmulticastObjectProp,
};

use super::api::cu;
use super::owned::{Owned, own};
use super::sharing::{self, DESCRIPTOR, Exported, Mapping};
use super::{CallError, Gpu, Result, driver};

/// A GPU's part in a multicast object.
pub(super) struct Member {
    object: Owned<CUmemGenericAllocationHandle>,
    memory: Option<Exported>,
}

impl Gpu {
    /// Whether CUDA claims multicast support. Drivers before CUDA 12.1 do not know this attribute.
    pub(crate) fn claims_multicast(&self) -> bool {
        let which = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED;
        driver::attribute(self.device.raw(), which).is_ok_and(|claim| claim != 0)
    }

    pub(crate) fn create_multicast(&mut self, gpus: u32) -> Result<OwnedFd> {
        const RECOMMENDED: CUmulticastGranularity_flags =
            CUmulticastGranularity_flags::CU_MULTICAST_GRANULARITY_RECOMMENDED;
        let mut what = CUmulticastObjectProp {
            numDevices: gpus,
            size: self.bytes,
            handleTypes: DESCRIPTOR.0.into(),
            flags: 0,
        };
        let mut granularity = 0;
        self.enter()?;
        // SAFETY: the arguments outlive the calls.
        let object = unsafe {
            cu!(cuMulticastGetGranularity(&mut granularity, &what, RECOMMENDED))?;
            what.size = what.size.next_multiple_of(granularity.max(1));
            own!(cuMulticastCreate(&what), cuMemRelease)?
        };
        let descriptor = sharing::descriptor_of(&object)?;
        self.multicast = Some(Member { object, memory: None });
        Ok(descriptor)
    }

    /// The GPU that created the object needs no descriptor.
    pub(crate) fn join_multicast(&mut self, descriptor: Option<OwnedFd>) -> Result<()> {
        self.enter()?;
        let object = match self.multicast.take() {
            Some(created) => created.object,
            None => sharing::import(descriptor)?,
        };
        // SAFETY: the object is live.
        unsafe { cu!(cuMulticastAddDevice(object.raw(), self.device.raw())) }?;
        self.multicast = Some(Member { object, memory: Some(self.create_exported()?) });
        Ok(())
    }

    /// Binds the GPU's memory to the object, and unbinds it again. The object exists until the GPU
    /// is closed.
    pub(crate) fn bind_multicast(&self) -> Result<()> {
        let Some(Member {
            object,
            memory: Some(Exported { mapping: Mapping::Virtual { allocation, mapped, .. }, .. }),
        }) = &self.multicast
        else {
            return Err(CallError::without_code("the GPU has not joined a multicast object"));
        };
        let (_, bytes) = mapped.raw();
        self.enter()?;
        // SAFETY: both handles are live, and the driver checks the size.
        unsafe {
            cu!(cuMulticastBindMem(object.raw(), 0, allocation.raw(), 0, bytes, 0))?;
            cu!(cuMulticastUnbind(object.raw(), self.device.raw(), 0, bytes))
        }
    }
}
