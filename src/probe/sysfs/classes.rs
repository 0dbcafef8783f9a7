//! The sysfs classes that topo reads, and their attributes. The sysfs-class crate has a class for
//! PCI functions, but its getters panic on an empty file, so the ones here replace them.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use sysfs_class::{PciDevice, SysClass};

use super::Folder;
use crate::snapshot::{Fact, Hex, IdSet, Link, Port};

/// Declares a class whose objects are in `/sys/BASE/CLASS`.
macro_rules! class {
    ($name:ident, $base:literal, $class:literal) => {
        pub(super) struct $name(pub(super) PathBuf);

        impl SysClass for $name {
            fn base() -> &'static str {
                $base
            }

            fn class() -> &'static str {
                $class
            }

            unsafe fn from_path_unchecked(path: PathBuf) -> Self {
                Self(path)
            }

            fn path(&self) -> &Path {
                &self.0
            }
        }
    };
}

class!(Node, "devices", "system/node");
class!(RdmaDevice, "class", "infiniband");
class!(NvmeController, "class", "nvme");
class!(Slot, "bus", "pci/slots");
// A folder that belongs to no sysfs class, such as one in `/proc`.
class!(Plain, "", "");

impl Folder<'_, PciDevice> {
    pub(super) fn vendor(&self) -> Fact<Hex> {
        self.required("vendor")
    }

    pub(super) fn driver(&self) -> Fact<String> {
        self.link("driver").and_then(|target| {
            target.file_name().map(|name| name.to_string_lossy().into_owned()).into()
        })
    }

    /// The kernel writes -1 for none.
    pub(super) fn numa_node(&self) -> Fact<u32> {
        self.optional("numa_node").and_then(|id: i32| id.try_into().ok().into())
    }

    /// The total of `aer_dev_KIND`, which is its last line.
    pub(super) fn aer_total(&self, kind: &str) -> Option<u64> {
        let counts = self.text(&format!("aer_dev_{kind}"));
        let total = counts.known()?.lines().find(|line| line.starts_with("TOTAL_ERR"))?;
        total.rsplit(' ').next()?.parse().ok()
    }

    /// The `max` or `current` link. A virtual function has the files, but its speed is `Unknown`.
    pub(super) fn pcie_link(&self, which: &str) -> Fact<Link> {
        let speed_file = format!("{which}_link_speed");
        self.optional(&speed_file).and_then(|speed: String| {
            if speed.starts_with("Unknown") {
                return Fact::Absent;
            }
            let Some(Ok(rate)) = speed.split_once(" GT/s").map(|(rate, _)| rate.parse()) else {
                return self.unreadable(
                    &speed_file,
                    "the file does not contain a speed such as 16.0 GT/s PCIe",
                );
            };
            let width = self.required(&format!("{which}_link_width"));
            width.and_then(|width| Link::from_rate(rate, width).into())
        })
    }

    /// NVIDIA's BAR1 is the second memory region: the kernel's row 1, or row 2 where BAR0 has 64
    /// bits.
    pub(super) fn bar1_mib(&self) -> Fact<u64> {
        let size = |row: &str| -> Option<u64> {
            let mut bounds =
                row.split(' ').map(|n| u64::from_str_radix(n.strip_prefix("0x")?, 16).ok());
            let (start, end) = (bounds.next()??, bounds.next()??);
            Some(end.checked_sub(start)?.div_ceil(1 << 20))
        };
        self.required("resource").and_then(|rows: String| {
            match rows.lines().skip(1).take(2).map(size).collect::<Option<Vec<u64>>>() {
                Some(sizes) if sizes.len() == 2 => sizes.into_iter().find(|&mib| mib > 0).into(),
                _ => self.unreadable(
                    "resource",
                    "the file does not contain rows of start address, end address and flags",
                ),
            }
        })
    }
}

impl Folder<'_, Node> {
    pub(super) fn cpus(&self) -> Fact<IdSet> {
        self.required("cpulist")
    }

    pub(super) fn distances(&self, nodes: usize) -> Fact<Vec<u32>> {
        self.required("distance").and_then(|row: String| {
            match row.split_whitespace().map(str::parse).try_collect::<u32, Vec<u32>, _>() {
                Ok(row) if row.len() == nodes => Fact::Known(row),
                _ => self.unreadable(
                    "distance",
                    "the file does not contain one number for each NUMA node",
                ),
            }
        })
    }
}

impl Folder<'_, RdmaDevice> {
    /// The device's best port. `state` looks like `4: ACTIVE`, and `rate` like `400 Gb/sec (4X
    /// NDR)`.
    pub(super) fn port(&self) -> Fact<Port> {
        let port = |number: &String| -> Option<Port> {
            let folder = self.below(&format!("ports/{number}"));
            let active = folder.text("state").known()?.ends_with(": ACTIVE");
            // Reading the rate of a port that is down may fail.
            let rate = if active { folder.text("rate") } else { Fact::Absent };
            let gigabits =
                rate.known().and_then(|rate| rate.split([' ', '.']).next()?.parse().ok());
            Some(Port { active, gigabits })
        };
        self.below("ports").entries().and_then(|ports| ports.iter().filter_map(port).max().into())
    }

    /// A file in `counters`, summed over the device's ports. With some drivers the file exists but
    /// cannot be read.
    pub(super) fn count(&self, file: &str) -> Option<u64> {
        let ports = self.below("ports").entries();
        let counts = ports
            .items()
            .iter()
            .filter_map(|port| self.if_readable::<u32>(&format!("ports/{port}/counters/{file}")));
        counts.map(u64::from).reduce(u64::saturating_add)
    }

    pub(super) fn interface(&self) -> Fact<String> {
        self.below("device/net").entries().and_then(|names| names.into_iter().next().into())
    }
}

impl Folder<'_, Slot> {
    /// The address of the card in it, without a function: `0000:3b:00`.
    pub(super) fn address(&self) -> Fact<String> {
        self.text("address")
    }
}
