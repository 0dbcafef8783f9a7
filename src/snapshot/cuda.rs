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
    /// The GPUs that CUDA sees. CUDA has its own numbering, so they are keyed by function.
    pub(crate) gpus: BTreeMap<FunctionId, CudaGpu>,
    /// The error of each device that did not report its PCI address.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) unidentified: Vec<String>,
}

/// One GPU as CUDA sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct CudaGpu {
    pub(crate) ordinal: u32,
    /// The size of the L2 cache, or 0 if CUDA did not report it.
    pub(crate) l2_bytes: u32,
    /// What CUDA claims about this GPU's access to each other GPU's memory.
    pub(crate) peers: BTreeMap<FunctionId, Fact<Claim>>,
}

/// What CUDA says of one GPU's access to another's memory.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Claim {
    pub(crate) access: bool,
    /// CUDA's P2P performance rank, where 0 is best. It is null without peer access, because CUDA
    /// then returns a meaningless 0.
    pub(crate) rank: Option<u32>,
    /// Whether CUDA claims native atomics. It is null if the input does not say.
    pub(crate) atomics: Option<bool>,
}

impl Cuda {
    pub(crate) fn claim(&self, from: FunctionId, to: FunctionId) -> Fact<Claim> {
        let claim = self.gpus.get(&from).and_then(|gpu| gpu.peers.get(&to));
        let sees_both = self.gpus.contains_key(&from) && self.gpus.contains_key(&to);
        claim.cloned().unwrap_or(if sees_both { Fact::NotCollected } else { Fact::Absent })
    }
}
