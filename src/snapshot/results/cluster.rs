//! One node's part in a test of a cluster.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Ending;
use crate::snapshot::FunctionId;

/// What one node saw. Who is at fault is decided later, from the files of all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Cluster {
    /// A random name that the nodes of one run share.
    pub(crate) run: String,
    /// Its rank, as the launcher gave it.
    pub(crate) node: u32,
    /// How many nodes were launched.
    pub(crate) size: u32,
    /// The nodes that the others gave up waiting for.
    pub(crate) missing: BTreeMap<u32, Absence>,
    /// Why it took no part, or no further part.
    pub(crate) stayed_out: Option<String>,
    pub(crate) rounds: Vec<Round>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Absence {
    /// Whether it had come, before it died or hung.
    pub(crate) came: bool,
    pub(crate) host: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Round {
    /// Null in the round of all nodes.
    pub(crate) partner: Option<u32>,
    /// With a partner, each met the one at the same position there.
    pub(crate) rails: Vec<Rail>,
}

/// One GPU's way to other nodes, in one round.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Rail {
    pub(crate) gpu: FunctionId,
    /// The NICs that NCCL says it used.
    pub(crate) nic: Option<String>,
    pub(crate) carrier: Option<Carrier>,
    pub(crate) ending: Ending,
    /// NCCL's warnings, if it did not pass.
    pub(crate) said: Vec<String>,
    /// The bus bandwidth of a large all-reduce.
    pub(crate) gb_per_s: Option<f64>,
}

/// How data went between nodes. The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Carrier {
    Nvlink,
    GpudirectRdma,
    HostMemory,
    Tcp,
}

impl Cluster {
    pub(crate) const MOST_NODES: u32 = 16_384;
}

impl fmt::Display for Carrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nvlink => "NVLink",
            Self::GpudirectRdma => "GPUDirect RDMA",
            Self::HostMemory => "RDMA through host memory",
            Self::Tcp => "TCP",
        })
    }
}
