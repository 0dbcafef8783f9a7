//! What sysfs says about PCI. The files named here are in `/sys/bus/pci/devices/ADDRESS`.

use std::fmt;
use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{Fact, IdSet, Parent};

pub(crate) const NVIDIA: Hex = Hex(0x10de);
pub(crate) const BROADCOM: Hex = Hex(0x1000);
const MELLANOX: Hex = Hex(0x15b3);
const AMAZON: Hex = Hex(0x1d0f);

/// The maximum number of bridges above a function. Real machines have under ten.
pub(crate) const MAX_DEPTH: usize = 64;

/// A `pciDDDD:BB` folder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct HostBridge {
    /// The `local_cpulist` of the lowest-addressed function on its bus.
    pub(crate) cpus: Fact<IdSet>,
    /// Its NUMA node, from a source that names that rather than its CPUs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) numa_node: Option<u32>,
    /// Whether this entry may represent several host bridges that the input does not distinguish.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) merged: bool,
}

/// A PCI function.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Function {
    /// The bridge or host bridge above it in its resolved path.
    pub(crate) parent: Fact<Parent>,
    /// From `vendor`.
    pub(crate) vendor: Fact<Hex>,
    /// From `device`.
    pub(crate) device: Fact<Hex>,
    /// From `class`.
    pub(crate) class: Fact<Hex>,
    /// From `subsystem_vendor` and `subsystem_device`, for a Broadcom bridge: NCCL identifies the
    /// switch by them.
    pub(crate) subsystem: Option<(Hex, Hex)>,
    /// From the link `driver`.
    pub(crate) driver: Fact<String>,
    /// From `numa_node`; absent where that says -1.
    pub(crate) numa_node: Fact<u32>,
    /// A GPU's model, from `/proc/driver/nvidia`.
    pub(crate) model: Option<String>,
    pub(crate) link: Fact<LinkEnd>,
    /// From `config`.
    pub(crate) acs: Fact<Acs>,
    /// From `iommu_group/type`.
    pub(crate) iommu: Fact<String>,
    /// The size of a GPU's BAR1, the PCIe window onto its memory, from `resource`.
    pub(crate) bar1_mib: Fact<u64>,
    /// Whether this process may use the `/dev/nvidiaN` of a GPU that NVML does not list.
    pub(crate) device_node: Option<bool>,
}

/// One end of a PCIe link.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct LinkEnd {
    /// From `max_link_speed` and `max_link_width`.
    pub(crate) max: Link,
    /// From `current_link_speed` and `current_link_width`. An idle link slows down.
    pub(crate) current: Link,
    /// The current speed and width, read while the live test kept the link busy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) loaded: Option<Link>,
}

/// The registers of the Access Control Services (ACS) capability.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Acs {
    pub(crate) capability: Hex,
    pub(crate) control: Hex,
}

impl Function {
    /// A function of which only the place is known.
    pub(crate) fn below(parent: Parent) -> Self {
        Self { parent: Fact::Known(parent), ..Self::default() }
    }

    /// Whether it is an NVIDIA GPU. If its ids are unreadable, the name of its driver decides.
    pub(crate) fn is_gpu(&self) -> bool {
        match (self.vendor.get(), self.class.get()) {
            (Some(vendor), Some(Hex(class))) => vendor == NVIDIA && class >> 16 == 0x03,
            _ => self.has_nvidia_driver(),
        }
    }

    /// Whether its vendor or class is unknown, so that it might be a GPU.
    pub(crate) fn is_unidentified(&self) -> bool {
        self.vendor.known().is_none() || self.class.known().is_none()
    }

    pub(crate) fn has_nvidia_driver(&self) -> bool {
        self.driver.known().is_some_and(|driver| driver == "nvidia")
    }

    /// The class and subclass, without the programming interface.
    pub(crate) fn subclass(&self) -> Option<u32> {
        self.class.get().map(|Hex(class)| class >> 8)
    }

    pub(crate) fn is_bridge(&self) -> bool {
        self.subclass() == Some(0x0604)
    }

    pub(crate) fn is_nvswitch(&self) -> bool {
        self.vendor.get() == Some(NVIDIA) && self.subclass() == Some(0x0680)
    }

    pub(crate) fn is_mellanox(&self) -> bool {
        let by_driver = || self.driver.known().is_some_and(|driver| driver.starts_with("mlx"));
        self.vendor.get().map_or_else(by_driver, |vendor| vendor == MELLANOX)
    }

    /// Whether it is a network function that has an RDMA device once its driver is loaded: one of
    /// Mellanox, any InfiniBand adapter, or Amazon's EFA.
    pub(crate) fn can_do_rdma(&self) -> bool {
        let is_efa = self.vendor.get() == Some(AMAZON)
            && matches!(self.device.get(), Some(Hex(0xefa0..=0xefaf)));
        match self.subclass() {
            Some(0x0207 | 0x0c06) => true,
            Some(0x0200) => self.is_mellanox() || is_efa,
            _ => false,
        }
    }

    /// Whether it has the ids that a hypervisor gives its bridges: those of QEMU, VMware, Amazon or
    /// Google, or of the three real chips that QEMU imitates.
    pub(crate) fn has_ids_of_a_hypervisor(&self) -> bool {
        let (Some(Hex(vendor)), Some(Hex(device))) = (self.vendor.get(), self.device.get()) else {
            return false;
        };
        matches!(
            (vendor, device),
            (0x1b36 | 0x15ad | 0x1d0f | 0x1ae0, _) | (0x104c, 0x8232 | 0x8233) | (0x8086, 0x3420)
        )
    }
}

impl Acs {
    /// Request redirect, completion redirect and egress control: the bits that keep a port from
    /// passing traffic straight to its neighbour.
    pub(crate) const REDIRECT: u32 = 0x04 | 0x08 | 0x20;

    /// Whether requests that carry a translated address go straight to the neighbour despite the
    /// redirect bits.
    pub(crate) fn passes_translated(self) -> bool {
        self.control.0 & 0x40 != 0
    }

    pub(crate) fn redirects(self) -> bool {
        self.control.0 & Self::REDIRECT != 0
    }
}

/// An id or a register, written as sysfs writes it: `0x10de`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hex(pub(crate) u32);

impl FromStr for Hex {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.strip_prefix("0x").and_then(|hex| u32::from_str_radix(hex, 16).ok());
        number.map(Self).ok_or("not a number such as 0x10de")
    }
}

impl fmt::Display for Hex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0x{:01$x}", self.0, if self.0 > 0xffff { 6 } else { 4 })
    }
}

stored_as_text!(Hex, "^0x[0-9a-f]{4,8}$");

/// The generation and width of a PCIe link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("Gen{generation} x{width}")]
pub(crate) struct Link {
    pub(crate) generation: u8,
    pub(crate) width: u8,
}

impl Link {
    /// For each generation: GT/s, and the share of those bits that is not line coding.
    const GENERATIONS: [(f64, f64); 7] = [
        (2.5, 8.0 / 10.0),
        (5.0, 8.0 / 10.0),
        (8.0, 128.0 / 130.0),
        (16.0, 128.0 / 130.0),
        (32.0, 128.0 / 130.0),
        (64.0, 242.0 / 256.0),
        (128.0, 242.0 / 256.0),
    ];

    fn new(generation: usize, width: u8) -> Option<Self> {
        let valid =
            (1..=Self::GENERATIONS.len()).contains(&generation) && (1..=32).contains(&width);
        valid.then_some(Self { generation: generation as u8, width })
    }

    pub(crate) fn from_rate(gt_per_s: f64, width: u8) -> Option<Self> {
        Self::new(Self::GENERATIONS.iter().position(|&(rate, _)| rate == gt_per_s)? + 1, width)
    }

    /// The nominal rate in one direction.
    pub(crate) fn gb_per_s(self) -> f64 {
        let (rate, payload) = Self::GENERATIONS[usize::from(self.generation) - 1];
        rate * payload * f64::from(self.width) / 8.0
    }
}

impl FromStr for Link {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.strip_prefix("Gen").and_then(|rest| rest.split_once(" x"));
        parts
            .and_then(|(generation, width)| {
                Self::new(generation.parse().ok()?, width.parse().ok()?)
            })
            .ok_or_else(|| format!("{text:?} is not a link such as \"Gen4 x16\""))
    }
}

stored_as_text!(Link, "^Gen[1-7] x[0-9]{1,2}$");
