//! The devices that have a kernel name besides their PCI address: RDMA NICs and NVMe disks.

use serde::{Deserialize, Serialize};

use super::{Fact, FunctionId};

/// An RDMA device: an entry of `/sys/class/infiniband`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Nic {
    pub(crate) function: FunctionId,
    /// Such as `mlx5_0`.
    pub(crate) name: Fact<String>,
    /// The NIC's number, if the input gave one. Otherwise NICs are numbered by name, as in
    /// `nvidia-smi`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) number: Option<u32>,
    /// Its best port.
    #[serde(default)]
    pub(crate) port: Fact<Port>,
    /// Its network interface, from `device/net`.
    #[serde(default)]
    pub(crate) interface: Fact<String>,
    /// The slot that it sits in, from `/sys/bus/pci/slots`.
    #[serde(default)]
    pub(crate) slot: Fact<String>,
}

/// One port of an RDMA device, from its `ports` folder in sysfs. A better port compares as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Port {
    /// Whether its `state` is `ACTIVE`.
    pub(crate) active: bool,
    /// From `rate`, in Gb/s.
    pub(crate) gigabits: Option<u32>,
}

/// An NVMe namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Disk {
    /// Its controller.
    pub(crate) function: FunctionId,
    /// Its block device, such as `nvme0n1`.
    pub(crate) name: String,
}

impl Nic {
    pub(crate) fn new(function: FunctionId, name: Fact<String>) -> Self {
        Self {
            function,
            name,
            number: None,
            port: Fact::NotCollected,
            interface: Fact::NotCollected,
            slot: Fact::NotCollected,
        }
    }
}
