//! The GPUs, NICs and disks of a snapshot: how they are found, numbered and named.

use std::collections::BTreeSet;
use std::fmt;

use derive_more::Display;
use itertools::Itertools;

use crate::Error;
use crate::snapshot::{BusId, FunctionId, Gpu, Nic, Snapshot, Source};
use crate::util::words;

/// What sort of thing a [`Device`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum DeviceKind {
    /// An NVIDIA GPU.
    Gpu,
    /// An RDMA network device of any vendor.
    Nic,
    /// An NVMe namespace.
    #[display("NVMe")]
    Disk,
}

/// A GPU, NIC or disk. It prints as `nvidia-smi` names it: `GPU0`, `NIC3`, `NVMe1`. A GPU whose
/// number is unknown prints with its address: `GPU 0000:65:00.0`.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub(crate) kind: DeviceKind,
    pub(crate) number: usize,
    /// Whether `number` is the device's real index. If not, it is only the position among the GPUs
    /// that the input happens to mention.
    pub(crate) is_numbered: bool,
    /// The PCI function that it belongs to. Several NICs or disks can share one.
    pub(crate) id: FunctionId,
    pub(crate) description: Option<String>,
    pub(crate) uuid: Option<String>,
    /// Whether `nvidia-smi` lists it. The only NICs that `nvidia-smi` lists are Mellanox's.
    pub(crate) in_smi: bool,
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, number, id, .. } = self;
        if self.is_numbered { write!(f, "{kind}{number}") } else { write!(f, "{kind} {id}") }
    }
}

impl Device {
    /// What sort of device it is.
    pub fn kind(&self) -> DeviceKind {
        self.kind
    }

    /// Its number among the devices of its kind. For a GPU that is NVML's index, not CUDA's.
    pub fn number(&self) -> usize {
        self.number
    }

    /// Its PCI address. A GPU that stopped answering can lack one, as can a device of a pasted matrix.
    pub fn bus_id(&self) -> Option<BusId> {
        self.id.address()
    }

    /// A GPU's model, a NIC's RDMA name, or a disk's block device.
    pub fn description(&self) -> Option<&str> {
        self.description.as_deref()
    }

    /// A GPU's UUID.
    pub fn uuid(&self) -> Option<&str> {
        self.uuid.as_deref()
    }

    pub(crate) fn is_gpu(&self) -> bool {
        self.kind == DeviceKind::Gpu
    }

    /// A GPU's number, or the RDMA name by which other tools know a NIC: `GPU3`, `mlx5_0`.
    pub(crate) fn title(&self) -> String {
        match &self.description {
            Some(name) if !self.is_gpu() => name.clone(),
            _ => self.to_string(),
        }
    }

    /// The titles of some devices, with all the GPUs in one: `GPU0-3`, `mlx5_0`.
    pub(crate) fn titles(devices: &[&Self]) -> Vec<String> {
        let (gpus, others): (Vec<&Self>, Vec<&Self>) =
            devices.iter().partition(|device| device.is_gpu() && device.is_numbered);
        let mut titles = Vec::new();
        if !gpus.is_empty() {
            titles.push(words::gpus(gpus.iter().map(|gpu| gpu.number)));
        }
        titles.extend(others.into_iter().map(Self::title));
        titles
    }

    /// Those titles as one phrase: `GPU0-3 and mlx5_0`.
    pub(crate) fn names(devices: &[&Self]) -> String {
        words::some(Self::titles(devices), 6)
    }

    pub(crate) fn answers_to(&self, name: &str) -> bool {
        let is = |own: &str| own.eq_ignore_ascii_case(name);
        is(&self.to_string())
            || self.uuid().is_some_and(is)
            || self.bus_id().is_some_and(|id| name.parse() == Ok(id))
            || if self.is_gpu() {
                self.is_numbered && name.parse() == Ok(self.number)
            } else {
                self.description().is_some_and(is)
            }
    }

    /// Finds a device by `GPUn`, `NICn`, index, bus id, UUID or RDMA name, in any letter case.
    pub(crate) fn find<'a>(devices: &'a [Self], name: &str) -> Result<&'a Self, Error> {
        devices.iter().find(|device| device.answers_to(name.trim())).ok_or_else(|| {
            let choices = devices.iter().map(Self::with_alias).join(", ");
            Error::UnknownName(format!("there is no device {name:?}; the choices are: {choices}"))
        })
    }

    /// `GPU0 (0000:3b:00.0)`, `NIC1 (mlx5_1)`.
    fn with_alias(&self) -> String {
        match (&self.description, self.bus_id()) {
            (Some(name), _) if !self.is_gpu() => format!("{self} ({name})"),
            (_, Some(address)) if self.is_numbered => format!("{self} ({address})"),
            _ => self.to_string(),
        }
    }
}

/// The GPUs in the order of their numbers, each with what its driver says of it.
pub(super) fn gpus(snapshot: &Snapshot) -> Vec<(Device, Option<&Gpu>)> {
    // GPUs are numbered in address order, which is only possible if the input lists all of them.
    let may_lack_some = |source: &Source| {
        matches!(
            source,
            Source::KernelLog | Source::SmiError | Source::SmiQuery | Source::ProgramLog
        )
    };
    let has_all = !snapshot.origin.sources.known().is_some_and(|all| all.iter().all(may_lack_some));
    let has_numbers =
        snapshot.gpus.known().is_some_and(|all| all.iter().all(|gpu| gpu.number.known().is_some()));
    let device = |number: usize, id: FunctionId, gpu: Option<&Gpu>| -> Device {
        let name = gpu.and_then(|gpu| gpu.name.known());
        let model = snapshot.pci.get(&id).and_then(|function| function.model.as_ref());
        Device {
            kind: DeviceKind::Gpu,
            number,
            is_numbered: has_all || has_numbers || id.address().is_none(),
            id,
            description: name.or(model).cloned(),
            uuid: gpu.and_then(|gpu| gpu.uuid.known().cloned()),
            in_smi: true,
        }
    };
    let in_tree = || snapshot.pci.iter().filter(|(_, function)| function.is_gpu());
    let bound =
        in_tree().filter(|(_, gpu)| gpu.has_nvidia_driver()).map(|(&id, _)| id).collect_vec();
    let Some(listed) = snapshot.gpus.known() else {
        // A GPU whose driver is unknown may be bound to the nvidia driver too, so it is counted.
        let counted = in_tree().filter(|(_, gpu)| {
            bound.is_empty() || gpu.has_nvidia_driver() || !gpu.driver.is_settled()
        });
        return counted.enumerate().map(|(n, (&id, _))| (device(n, id, None), None)).collect();
    };

    // NVML reports no address for a lost GPU, but it lists GPUs in address order. If sysfs has as
    // many unmatched GPUs as NVML has GPUs without an address, they are matched in that order.
    let addressed: BTreeSet<FunctionId> =
        listed.iter().filter_map(|gpu| gpu.function.get()).collect();
    let mut unclaimed = bound.into_iter().filter(|id| !addressed.contains(id)).collect_vec();
    if unclaimed.len() != listed.len() - addressed.len() {
        unclaimed.clear();
    }
    let mut unclaimed = unclaimed.into_iter();

    let numbers: Option<Vec<u32>> = listed.iter().map(|gpu| gpu.number.get()).collect();
    let numbers = numbers.unwrap_or_else(|| (0..listed.len() as u32).collect());
    let mut gpus = Vec::new();
    for (gpu, number) in listed.iter().zip(numbers) {
        let id = gpu.function.get().or_else(|| unclaimed.next()).unwrap_or(FunctionId::Gpu(number));
        gpus.push((device(number as usize, id, Some(gpu)), Some(gpu)));
    }
    gpus.sort_by_key(|(gpu, _)| gpu.number);
    gpus
}

/// The NICs that `nvidia-smi` shows, in its order, and then those of other vendors.
pub(super) fn nics(snapshot: &Snapshot) -> Vec<(Device, &Nic)> {
    let in_smi = |nic: &Nic| nic.number.is_some() || snapshot.pci[&nic.function].is_mellanox();
    let sorted = snapshot.nics.items().iter().sorted_by_key(|&nic| {
        let name = nic.name.known().map(|name| (name.len(), name));
        (nic.number.is_none(), nic.number, !in_smi(nic), name, nic.function)
    });
    let (mut nics, mut next) = (Vec::new(), 0);
    for nic in sorted {
        let number = nic.number.map_or(next, |number| number as usize);
        next = number + 1;
        let device = Device {
            kind: DeviceKind::Nic,
            number,
            is_numbered: true,
            id: nic.function,
            description: nic.name.known().cloned(),
            uuid: None,
            in_smi: in_smi(nic),
        };
        nics.push((device, nic));
    }
    nics
}

/// The disks in `nvidia-smi`'s order: by the length of their names, then by name.
pub(super) fn disks(snapshot: &Snapshot) -> impl Iterator<Item = Device> {
    let disks = snapshot.disks.items().iter();
    let sorted = disks.sorted_by_key(|&disk| (disk.name.len(), &disk.name, disk.function));
    // A multipath namespace belongs to several controllers. It is placed under the first one.
    sorted.dedup_by(|a, b| a.name == b.name).enumerate().map(|(number, disk)| Device {
        kind: DeviceKind::Disk,
        number,
        is_numbered: true,
        id: disk.function,
        description: Some(disk.name.clone()),
        uuid: None,
        in_smi: true,
    })
}
