//! A GPU, NIC or disk, and how people name it.

use std::fmt;

use itertools::Itertools;

use crate::Error;
use crate::snapshot::{BusId, FunctionId};
use crate::util::words;

/// What sort of thing a [`Device`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// An NVIDIA GPU.
    Gpu,
    /// An RDMA network device of any vendor.
    Nic,
    /// An NVMe namespace.
    Disk,
}

/// A GPU, NIC or disk. It prints as `nvidia-smi` names it: `GPU0`, `NIC3`, `NVMe1`.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub(crate) kind: DeviceKind,
    pub(crate) number: usize,
    /// The function that it lies on. Several NICs or disks can share one.
    pub(crate) id: FunctionId,
    pub(crate) description: Option<String>,
    pub(crate) uuid: Option<String>,
    /// Whether `nvidia-smi` lists it. It shows no NICs but Mellanox's.
    pub(crate) in_smi: bool,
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
            devices.iter().partition(|device| device.is_gpu());
        let mut titles = Vec::new();
        if !gpus.is_empty() {
            titles.push(words::gpus(gpus.iter().map(|gpu| gpu.number)));
        }
        titles.extend(others.into_iter().map(Self::title));
        titles
    }

    fn answers_to(&self, name: &str) -> bool {
        let is = |own: &str| own.eq_ignore_ascii_case(name);
        is(&self.to_string())
            || self.uuid().is_some_and(is)
            || self.bus_id().is_some_and(|id| name.parse() == Ok(id))
            || if self.is_gpu() {
                name.parse() == Ok(self.number)
            } else {
                self.description().is_some_and(is)
            }
    }

    /// Finds a device by `GPUn`, `NICn`, index, bus id, UUID or RDMA name, in any letter case.
    pub(crate) fn find<'a>(devices: &'a [Self], name: &str) -> Result<&'a Self, Error> {
        devices.iter().find(|device| device.answers_to(name.trim())).ok_or_else(|| {
            let choices = devices.iter().map(Self::with_alias).join(", ");
            Error::UnknownName(format!("{name:?} is none of these: {choices}"))
        })
    }

    /// `GPU0 (0000:3b:00.0)`, `NIC1 (mlx5_1)`.
    fn with_alias(&self) -> String {
        match (&self.description, self.bus_id()) {
            (Some(name), _) if !self.is_gpu() => format!("{self} ({name})"),
            (_, Some(address)) => format!("{self} ({address})"),
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = match self.kind {
            DeviceKind::Gpu => "GPU",
            DeviceKind::Nic => "NIC",
            DeviceKind::Disk => "NVMe",
        };
        write!(f, "{prefix}{}", self.number)
    }
}
