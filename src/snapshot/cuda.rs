//! What CUDA claims, before any data has moved.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Fact, FunctionId};

/// CUDA's view of the machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Cuda {
    /// `CUDA_VISIBLE_DEVICES`; absent if it was not set.
    pub(crate) visible_devices: Fact<String>,
    /// The GPUs that CUDA sees. It numbers them its own way, so they are keyed by function.
    pub(crate) gpus: BTreeMap<FunctionId, CudaGpu>,
    /// The error of each device that did not tell its address.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) unidentified: Vec<String>,
}

/// One GPU as CUDA sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct CudaGpu {
    pub(crate) ordinal: u32,
    /// 0 if CUDA did not tell.
    pub(crate) l2_bytes: u32,
    /// Its claim about each other GPU's memory.
    pub(crate) peers: BTreeMap<FunctionId, Fact<Claim>>,
}

/// What CUDA says of one GPU's access to another's memory.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Claim {
    pub(crate) access: bool,
    /// 0 is best. Null without access, where CUDA's answer of 0 means nothing.
    pub(crate) rank: Option<u32>,
    /// Null where the source does not tell.
    pub(crate) atomics: Option<bool>,
}

impl Cuda {
    pub(crate) fn claim(&self, from: FunctionId, to: FunctionId) -> Fact<Claim> {
        let claim = self.gpus.get(&from).and_then(|gpu| gpu.peers.get(&to));
        let sees_both = self.gpus.contains_key(&from) && self.gpus.contains_key(&to);
        claim.cloned().unwrap_or(if sees_both { Fact::NotCollected } else { Fact::Absent })
    }
}
