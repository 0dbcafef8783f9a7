//! Starts CUDA and asks what it claims. Nothing here makes a context.

use std::collections::BTreeMap;
use std::ffi::CStr;

use cudarc::driver::sys::{CUdevice, CUdevice_P2PAttribute, CUdevice_attribute};

use super::api::{code, cu, plain};
use crate::snapshot::{BusId, Cause, Claim, Cuda, CudaGpu, Fact, Failure};

/// The GPUs that CUDA sees, with their ordinals.
#[derive(Default)]
pub(crate) struct Driver(BTreeMap<BusId, (u32, CUdevice)>);

impl Driver {
    pub(crate) fn start() -> Result<Self, Failure> {
        let (mut driver, mut count) = (Self::default(), 0);
        // SAFETY: no pointer is involved.
        match unsafe { cu!(cuInit(0)) } {
            // Every GPU is hidden, which is an answer.
            Err(Failure::Error { code: Some(code::NO_DEVICE), .. }) => return Ok(driver),
            result => result?,
        }
        // SAFETY: `count` outlives the call.
        unsafe { cu!(cuDeviceGetCount(&mut count)) }?;
        for ordinal in 0..count {
            let (mut device, mut text) = (0, [0u8; 32]);
            // SAFETY: both outputs outlive the calls, and the length leaves a final zero.
            unsafe {
                cu!(cuDeviceGet(&mut device, ordinal))?;
                cu!(cuDeviceGetPCIBusId(text.as_mut_ptr().cast(), 31, device))?;
            }
            let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
            let id =
                text.parse().map_err(|error| plain(format!("cuDeviceGetPCIBusId: {error}")))?;
            // MIG slices share an address. The first stands for the GPU.
            driver.0.entry(id).or_insert((ordinal as u32, device));
        }
        Ok(driver)
    }

    pub(crate) fn device(&self, id: BusId) -> Result<CUdevice, Failure> {
        let found = self.0.get(&id).map(|&(_, device)| device);
        found.ok_or_else(|| plain(format!("CUDA no longer sees {id}")))
    }

    pub(crate) fn survey(&self) -> Result<Cuda, Failure> {
        let mut gpus = BTreeMap::new();
        for (&id, &(ordinal, device)) in &self.0 {
            let others = self.0.iter().filter(|(other, _)| **other != id);
            let peers = others.map(|(&other, &(_, peer))| {
                let unreadable =
                    |failure: Failure| Fact::unreadable(Cause::Error, failure.to_string());
                (other, claim(device, peer).map_or_else(unreadable, Fact::Known))
            });
            let l2_bytes =
                attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?;
            gpus.insert(id, CudaGpu { ordinal, l2_bytes, peers: peers.collect() });
        }
        Ok(Cuda { visible_devices: std::env::var("CUDA_VISIBLE_DEVICES").ok().into(), gpus })
    }
}

pub(super) fn attribute(device: CUdevice, which: CUdevice_attribute) -> Result<u32, Failure> {
    let mut value = 0;
    // SAFETY: `value` outlives the call.
    unsafe { cu!(cuDeviceGetAttribute(&mut value, which, device)) }.map(|()| value.unsigned_abs())
}

fn claim(from: CUdevice, to: CUdevice) -> Result<Claim, Failure> {
    use CUdevice_P2PAttribute::*;

    let ask = |which: CUdevice_P2PAttribute| -> Result<i32, Failure> {
        let mut value = 0;
        // SAFETY: `value` outlives the call.
        unsafe { cu!(cuDeviceGetP2PAttribute(&mut value, which, from, to)) }.map(|()| value)
    };
    let mut access = 0;
    // SAFETY: `access` outlives the call.
    unsafe { cu!(cuDeviceCanAccessPeer(&mut access, from, to)) }?;
    if access == 0 {
        return Ok(Claim { access: false, rank: None, atomics: false });
    }
    Ok(Claim {
        access: true,
        rank: ask(CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK)?.try_into().ok(),
        atomics: ask(CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED)? != 0,
    })
}
