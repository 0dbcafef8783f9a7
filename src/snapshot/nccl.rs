//! What NCCL would find on the machine besides its hardware: its settings, and the kernel's support
//! for GPUDirect RDMA.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Fact;

/// NCCL's environment, as the process that took the snapshot saw them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Nccl {
    /// The NCCL variables that affect routing and are set.
    pub(crate) variables: Fact<BTreeMap<Variable, Assignment>>,
    /// The file that `NCCL_TOPO_FILE` names, or else the one that NCCL looks for by itself.
    pub(crate) topology_file: Option<TopologyFile>,
    /// Whether `nvidia-peermem` or one of its predecessors is loaded.
    pub(crate) peer_memory: Fact<bool>,
    /// Whether the NVIDIA kernel module is the open one, from `/sys/module/nvidia/taint`.
    pub(crate) open_driver: Fact<bool>,
    /// The size of `/dev/shm`.
    #[serde(default)]
    pub(crate) shm_mib: Fact<u64>,
    /// How much memory a process may lock; absent if there is no limit.
    #[serde(default)]
    pub(crate) locked_kib: Fact<u64>,
    /// How many IMEX channels it could open. NVLink between machines needs one.
    #[serde(default)]
    pub(crate) imex_channels: Fact<u32>,
    /// The NCCL version that the input mentions, such as `2.27.5`.
    #[serde(default, skip_serializing_if = "Fact::is_not_collected")]
    pub(crate) version: Fact<String>,
}

/// An NCCL variable that affects routing.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::EnumIter,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE", prefix = "NCCL_", const_into_str)]
pub(crate) enum Variable {
    P2pDisable,
    P2pLevel,
    NvbDisable,
    IgnoreDisabledP2p,
    CumemEnable,
    ShmDisable,
    NetDisableIntra,
    NetGdrLevel,
    PxnDisable,
    IbDisable,
    IbHca,
    TopoFile,
    GraphFile,
}

/// The value of a variable, and where it was set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Assignment {
    pub(crate) value: String,
    /// The `nccl.conf` that holds it; null for the environment.
    pub(crate) file: Option<String>,
}

/// A topology file, which NCCL trusts more than sysfs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct TopologyFile {
    pub(crate) path: String,
    /// Its XML; absent if there is no such file.
    pub(crate) text: Fact<String>,
}
