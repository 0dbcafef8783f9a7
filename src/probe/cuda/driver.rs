//! Starts CUDA and asks which GPUs it claims peer access for. Nothing here creates a context.

use std::collections::BTreeMap;
use std::ffi::CStr;

use cudarc::driver::sys::{CUdevice, CUdevice_P2PAttribute, CUdevice_attribute};
use serde::{Deserialize, Serialize};

use super::api::{self, cu};
use super::{CallError, Result, code};
use crate::snapshot::BusId;

/// The GPUs that CUDA sees.
#[derive(Default)]
pub(crate) struct Driver(BTreeMap<BusId, CUdevice>);

/// One of CUDA's devices.
#[derive(Serialize, Deserialize)]
pub(crate) struct Listing {
    pub(crate) id: BusId,
    pub(crate) ordinal: u32,
    pub(crate) l2_bytes: Option<u32>,
}

/// CUDA's performance rank and atomics support for a pair for which it claims peer access.
#[derive(Serialize, Deserialize)]
pub(crate) struct Access {
    pub(crate) rank: Option<u32>,
    pub(crate) atomics: bool,
}

impl Driver {
    /// Starts CUDA, and lists its devices. A device that does not respond gives an error in its own
    /// entry only. Returns `None` if libcuda is not installed.
    pub(crate) fn start(&mut self) -> Result<Option<Vec<Result<Listing>>>> {
        if !api::is_installed() {
            return Ok(None);
        }
        // SAFETY: no pointer is involved.
        match unsafe { cu!(cuInit(0)) } {
            // Every GPU is hidden. That is a valid result, not an error.
            Err(CallError { code: Some(code::NO_DEVICE), .. }) => return Ok(Some(Vec::new())),
            result => result?,
        }
        let mut count = 0;
        // SAFETY: `count` outlives the call.
        unsafe { cu!(cuDeviceGetCount(&mut count)) }?;
        Ok(Some((0..count).map(|ordinal| self.add(ordinal)).collect()))
    }

    fn add(&mut self, ordinal: i32) -> Result<Listing> {
        let (mut device, mut text) = (0, [0u8; 32]);
        // SAFETY: both outputs outlive the calls, and the length leaves a final zero.
        unsafe {
            cu!(cuDeviceGet(&mut device, ordinal))?;
            cu!(cuDeviceGetPCIBusId(text.as_mut_ptr().cast(), 31, device))?;
        }
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
        let id = text
            .parse()
            .map_err(|error| CallError::without_code(format!("cuDeviceGetPCIBusId: {error}")))?;
        // MIG slices share a PCI address. The first slice represents the GPU.
        self.0.entry(id).or_insert(device);
        let l2_bytes = attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
        Ok(Listing { id, ordinal: ordinal.unsigned_abs(), l2_bytes: l2_bytes.ok() })
    }

    pub(crate) fn device(&self, id: BusId) -> Result<CUdevice> {
        let device = self.0.get(&id).copied();
        device.ok_or_else(|| CallError::without_code(format!("CUDA no longer sees {id}")))
    }

    /// What CUDA claims about a GPU's access to each of the others.
    pub(crate) fn claims(&self, id: BusId) -> Result<Vec<(BusId, Result<Option<Access>>)>> {
        let device = self.device(id)?;
        let others = self.0.iter().filter(|(other, _)| **other != id);
        Ok(others.map(|(&other, &peer)| (other, claim(device, peer))).collect())
    }
}

pub(super) fn attribute(device: CUdevice, which: CUdevice_attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: `value` outlives the call.
    unsafe { cu!(cuDeviceGetAttribute(&mut value, which, device)) }.map(|()| value.unsigned_abs())
}

fn claim(from: CUdevice, to: CUdevice) -> Result<Option<Access>> {
    use CUdevice_P2PAttribute::*;

    let ask = |which: CUdevice_P2PAttribute| -> Result<i32> {
        let mut value = 0;
        // SAFETY: `value` outlives the call.
        unsafe { cu!(cuDeviceGetP2PAttribute(&mut value, which, from, to)) }.map(|()| value)
    };
    let mut access = 0;
    // SAFETY: `access` outlives the call.
    unsafe { cu!(cuDeviceCanAccessPeer(&mut access, from, to)) }?;
    if access == 0 {
        return Ok(None);
    }
    Ok(Some(Access {
        rank: ask(CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK)?.try_into().ok(),
        atomics: ask(CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED)? != 0,
    }))
}
