//! A driver call that failed.

use serde::{Deserialize, Serialize};

/// The CUDA result codes that get special handling.
pub(crate) mod code {
    use cudarc::driver::sys::CUresult::*;

    pub(crate) const INVALID_VALUE: u32 = CUDA_ERROR_INVALID_VALUE as u32;
    pub(crate) const OUT_OF_MEMORY: u32 = CUDA_ERROR_OUT_OF_MEMORY as u32;
    pub(crate) const UNAVAILABLE: u32 = CUDA_ERROR_DEVICE_UNAVAILABLE as u32;
    pub(crate) const NO_DEVICE: u32 = CUDA_ERROR_NO_DEVICE as u32;
    pub(crate) const INVALID_DEVICE: u32 = CUDA_ERROR_INVALID_DEVICE as u32;
    pub(crate) const MAP_FAILED: u32 = CUDA_ERROR_MAP_FAILED as u32;
    pub(crate) const PEER_UNSUPPORTED: u32 = CUDA_ERROR_PEER_ACCESS_UNSUPPORTED as u32;
    pub(crate) const NO_JIT: u32 = CUDA_ERROR_JIT_COMPILER_NOT_FOUND as u32;
    pub(crate) const JIT_DISABLED: u32 = CUDA_ERROR_JIT_COMPILATION_DISABLED as u32;
    pub(crate) const OPERATING_SYSTEM: u32 = CUDA_ERROR_OPERATING_SYSTEM as u32;
    pub(crate) const INVALID_HANDLE: u32 = CUDA_ERROR_INVALID_HANDLE as u32;
    pub(crate) const ALREADY_ENABLED: u32 = CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED as u32;
    pub(crate) const TOO_MANY_PEERS: u32 = CUDA_ERROR_TOO_MANY_PEERS as u32;
    pub(crate) const NOT_PERMITTED: u32 = CUDA_ERROR_NOT_PERMITTED as u32;
    pub(crate) const NOT_SUPPORTED: u32 = CUDA_ERROR_NOT_SUPPORTED as u32;
    pub(crate) const SYSTEM_NOT_READY: u32 = CUDA_ERROR_SYSTEM_NOT_READY as u32;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CallError {
    /// `None` if CUDA returned no code, for example because the driver lacks the call or the
    /// request was not valid.
    pub(crate) code: Option<u32>,
    /// The message, which includes the name of the call.
    pub(crate) message: String,
    /// Whether the process was out of file descriptors, or nearly so.
    pub(crate) ran_short: bool,
}

impl CallError {
    pub(crate) fn without_code(message: impl Into<String>) -> Self {
        Self { code: None, message: message.into(), ran_short: false }
    }

    /// Whether the driver only refused the call, so that the process can continue. Any other error
    /// may be sticky: it can make every later call in the process fail.
    pub(crate) fn is_refusal(&self) -> bool {
        use code::*;
        let refusals = [INVALID_VALUE, INVALID_DEVICE, INVALID_HANDLE, MAP_FAILED, NOT_PERMITTED];
        let shortages = [OUT_OF_MEMORY, UNAVAILABLE, OPERATING_SYSTEM, TOO_MANY_PEERS];
        let gaps = [PEER_UNSUPPORTED, NO_JIT, JIT_DISABLED, NOT_SUPPORTED];
        self.code.is_none_or(|code| [&refusals[..], &shortages, &gaps].concat().contains(&code))
    }
}
