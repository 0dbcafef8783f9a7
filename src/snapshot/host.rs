//! The machine around the PCI tree: its identity, its CPUs and its NUMA nodes.

use serde::{Deserialize, Serialize};

use super::{Fact, IdSet};

/// The machine as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Host {
    /// From `/proc/sys/kernel/hostname`.
    pub(crate) name: Fact<String>,
    /// From `/proc/sys/kernel/osrelease`.
    pub(crate) kernel: Fact<String>,
    /// The version of the NVIDIA kernel module, from `/sys/module/nvidia/version`.
    pub(crate) driver: Fact<String>,
    /// From the `hypervisor` flag in `/proc/cpuinfo`; on Arm, from the DMI vendor.
    pub(crate) virtual_machine: Fact<bool>,
    /// Whether topo ran in a container, judging by the marker file that container runtimes create.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) container: bool,
    #[serde(default)]
    pub(crate) cpu: Cpu,
    /// From `/sys/devices/system/cpu/online`.
    pub(crate) cpus: Fact<IdSet>,
    /// The CPUs of this process's cgroup.
    pub(crate) cpuset_cpus: Fact<IdSet>,
    /// The memory nodes of this process's cgroup.
    pub(crate) cpuset_nodes: Fact<IdSet>,
}

/// What kind of CPU it has, from the first entry of `/proc/cpuinfo`. Only x86 has a vendor, a family
/// and a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Cpu {
    pub(crate) architecture: Fact<Architecture>,
    /// Such as `GenuineIntel` or `AuthenticAMD`.
    pub(crate) vendor: Fact<String>,
    /// As the kernel counts it. NCCL's files count differently: their 175 is AMD's family 25.
    pub(crate) family: Fact<u32>,
    pub(crate) model: Fact<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Architecture {
    X86,
    Arm,
    Power,
}

/// Ids from this value up are placeholders for NUMA nodes whose real number is unknown. The
/// kernel's own ids are always lower.
pub(crate) const UNNUMBERED_NODES: u32 = 1024;

/// A folder of `/sys/devices/system/node`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct NumaNode {
    /// From `cpulist`.
    pub(crate) cpus: Fact<IdSet>,
    /// From `distance`: one figure for each node, in the order of their ids.
    pub(crate) distances: Fact<Vec<u32>>,
}
