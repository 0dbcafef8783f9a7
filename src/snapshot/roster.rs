//! Which devices a snapshot holds, how they are numbered, and how people name them.

use std::collections::BTreeSet;
use std::fmt;

use super::{BusId, Function, NvmlGpu, Snapshot};
use crate::Error;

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
    pub(crate) bus_id: Option<BusId>,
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

    /// Its PCI address. Only a GPU that stopped answering can lack one.
    pub fn bus_id(&self) -> Option<BusId> {
        self.bus_id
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

    fn answers_to(&self, name: &str) -> bool {
        let is = |own: &str| own.eq_ignore_ascii_case(name);
        is(&self.to_string())
            || self.uuid().is_some_and(is)
            || self.bus_id.is_some_and(|id| name.parse() == Ok(id))
            || if self.is_gpu() {
                name.parse() == Ok(self.number)
            } else {
                self.description().is_some_and(is)
            }
    }

    /// Finds a device by `GPUn`, `NICn`, index, bus id, UUID or RDMA name, in any letter case.
    pub(crate) fn find<'a>(devices: &'a [Self], name: &str) -> Result<&'a Self, Error> {
        devices.iter().find(|device| device.answers_to(name.trim())).ok_or_else(|| {
            let choices = devices.iter().map(|device| {
                let alias = device.description.clone().filter(|_| !device.is_gpu());
                let alias = alias.or(device.bus_id.map(|id| id.to_string()));
                alias.map_or(device.to_string(), |alias| format!("{device} ({alias})"))
            });
            let choices = choices.collect::<Vec<_>>().join(", ");
            Error::UnknownName(format!("{name:?} is none of these: {choices}"))
        })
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

impl Snapshot {
    /// The GPUs, then the NICs, then the disks.
    pub(crate) fn devices(&self) -> Vec<Device> {
        let nics = self.named(DeviceKind::Nic, |function| &function.rdma);
        let disks = self.named(DeviceKind::Disk, |function| &function.disks);
        [self.gpus(), nics, disks].concat()
    }

    pub(crate) fn gpus(&self) -> Vec<Device> {
        let gpu = |(number, bus_id): (usize, Option<BusId>)| -> Device {
            let nvml = self.nvml.known().map(|nvml| &nvml.gpus[number]);
            let model = || self.pci.get(&bus_id?)?.model.clone();
            Device {
                kind: DeviceKind::Gpu,
                number,
                bus_id,
                description: nvml.and_then(|gpu| gpu.name.known().cloned()).or_else(model),
                uuid: nvml.and_then(|gpu| gpu.uuid.known().cloned()),
                in_smi: true,
            }
        };
        self.gpu_addresses().into_iter().enumerate().map(gpu).collect()
    }

    /// Limits a check to the named GPUs. No names changes nothing.
    pub(crate) fn select(&mut self, names: &[String]) -> Result<(), Error> {
        let gpus = self.gpus();
        if names.is_empty() || gpus.is_empty() {
            return Ok(());
        }
        let address = |name: &String| -> Result<BusId, Error> {
            let gpu = Device::find(&gpus, name)?;
            gpu.bus_id.ok_or_else(|| Error::UnknownName(format!("{gpu} does not tell its address")))
        };
        self.selected = Some(names.iter().map(address).collect::<Result<_, _>>()?);
        Ok(())
    }

    /// The GPUs that a check is about.
    pub(crate) fn selected_gpus(&self) -> Vec<Device> {
        let mut gpus = self.gpus();
        if let Some(selected) = &self.selected {
            gpus.retain(|gpu| gpu.bus_id.is_some_and(|id| selected.contains(&id)));
        }
        gpus
    }

    /// What NVML says of a GPU.
    pub(crate) fn nvml_of(&self, gpu: &Device) -> Option<&NvmlGpu> {
        self.nvml.known().filter(|_| gpu.is_gpu())?.gpus.get(gpu.number)
    }

    /// The NVIDIA GPUs in sysfs, whatever drives them.
    pub(crate) fn gpu_functions(&self) -> impl Iterator<Item = (BusId, &Function)> {
        self.pci.iter().filter(|(_, function)| function.is_gpu()).map(|(&id, gpu)| (id, gpu))
    }

    fn gpu_addresses(&self) -> Vec<Option<BusId>> {
        let bound = self.gpu_functions().filter(|(_, gpu)| gpu.has_nvidia_driver());
        let bound: Vec<BusId> = bound.map(|(id, _)| id).collect();
        let Some(nvml) = self.nvml.known() else {
            let all = self.gpu_functions().map(|(id, _)| id);
            return all.filter(|id| bound.is_empty() || bound.contains(id)).map(Some).collect();
        };
        // A lost GPU tells no address. NVML lists GPUs by address, so if sysfs has just as many
        // unclaimed GPUs as NVML has silent ones, they are those.
        let told: BTreeSet<BusId> = nvml.gpus.iter().filter_map(|gpu| gpu.bus_id.get()).collect();
        let unclaimed: Vec<BusId> = bound.into_iter().filter(|id| !told.contains(id)).collect();
        let certain = unclaimed.len() == nvml.gpus.len() - told.len();
        let mut spare = unclaimed.into_iter().filter(|_| certain);
        nvml.gpus.iter().map(|gpu| gpu.bus_id.get().or_else(|| spare.next())).collect()
    }

    /// Devices with a name of their own, in `nvidia-smi`'s order: by length, then by name.
    fn named(&self, kind: DeviceKind, names: fn(&Function) -> &Vec<String>) -> Vec<Device> {
        let mut found: Vec<(bool, &String, BusId)> = Vec::new();
        for (&id, function) in &self.pci {
            let in_smi = kind == DeviceKind::Disk || function.is_mellanox();
            found.extend(names(function).iter().map(|name| (in_smi, name, id)));
        }
        found.sort_by_key(|&(in_smi, name, id)| (!in_smi, name.len(), name, id));
        // A multipath namespace belongs to several controllers. The first places it.
        found.dedup_by_key(|&mut (_, name, _)| name);
        let device = |(number, (in_smi, name, id)): (usize, (bool, &String, BusId))| -> Device {
            let description = Some(name.clone());
            Device { kind, number, bus_id: Some(id), description, uuid: None, in_smi }
        };
        found.into_iter().enumerate().map(device).collect()
    }
}
