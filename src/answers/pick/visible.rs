//! Which GPUs `CUDA_VISIBLE_DEVICES` leaves to a job.

use itertools::Itertools;

use crate::snapshot::Fact;
use crate::topology::{Device, Topology};

/// The variables by which CUDA chooses and numbers GPUs.
pub(crate) struct Visibility {
    /// `CUDA_VISIBLE_DEVICES`.
    pub(crate) devices: Option<String>,
    /// Whether `CUDA_DEVICE_ORDER` is `PCI_BUS_ID`.
    pub(crate) by_bus: bool,
}

impl Visibility {
    /// The visible GPUs, by CUDA's rules. The first entry decides whether the list has numbers or
    /// UUIDs, and the list ends at the first entry that matches no GPU. If a GPU is listed twice,
    /// CUDA does not start.
    pub(crate) fn gpus<'a>(&self, topology: &'a Topology<'_>) -> Result<Vec<&'a Device>, String> {
        let gpus = topology.gpus();
        let Some(list) = &self.devices else { return Ok(gpus.iter().collect()) };
        if let Some(cuda) = topology.snapshot.cuda.known()
            && cuda.visible_devices.known() == Some(list)
        {
            return Ok(gpus.iter().filter(|gpu| topology.cuda_ordinal(gpu).is_some()).collect());
        }
        let by_uuids = uuid_digits(list).is_some();
        let mut visible = Vec::new();
        for entry in list.split(',') {
            let found = match ordinal(entry) {
                _ if by_uuids => by_uuid(gpus, entry)?,
                Some(ordinal) => self.in_cuda_order(topology)?.get(ordinal).copied(),
                None => None,
            };
            let Some(gpu) = found else { break };
            if visible.contains(&gpu) {
                return Err(format!(
                    "CUDA_VISIBLE_DEVICES names {gpu} twice, so CUDA will not start"
                ));
            }
            visible.push(gpu);
        }
        visible.sort_by_key(|gpu| gpu.number);
        Ok(visible)
    }

    /// CUDA puts the fastest GPU first, and equally fast GPUs in the order of their addresses.
    fn in_cuda_order<'a>(&self, topology: &'a Topology<'_>) -> Result<Vec<&'a Device>, String> {
        let mut gpus: Vec<&Device> = topology.gpus().iter().collect();
        let model = |gpu: &Device| (gpu.description.clone(), topology.pci(gpu.id).device.get());
        if self.by_bus || gpus.iter().all(|gpu| model(gpu) == model(gpus[0])) {
            gpus.sort_by_key(|gpu| gpu.bus_id());
        } else if topology
            .snapshot
            .cuda
            .known()
            .is_some_and(|cuda| cuda.visible_devices == Fact::Absent)
        {
            gpus.sort_by_key(|gpu| topology.cuda_ordinal(gpu).unwrap_or(u32::MAX));
        } else {
            return Err("the GPUs are of different models, so topo cannot tell which GPUs the \
                numbers in CUDA_VISIBLE_DEVICES mean; put UUIDs in CUDA_VISIBLE_DEVICES, or set \
                CUDA_DEVICE_ORDER=PCI_BUS_ID"
                .into());
        }
        Ok(gpus)
    }
}

/// CUDA reads a number as C does: it ignores what follows the digits, and keeps 32 bits.
fn ordinal(entry: &str) -> Option<usize> {
    let entry = entry.trim_start();
    let signs = usize::from(entry.starts_with(['+', '-']));
    let digits = entry[signs..].bytes().take_while(u8::is_ascii_digit).count();
    let number: i64 = entry[..signs + digits].parse().ok()?;
    Some(number as u32 as usize)
}

/// CUDA ignores a UUID's dashes, the case of its digits, and whatever follows the last of the 32.
fn uuid_digits(text: &str) -> Option<String> {
    let digits = text.strip_prefix("GPU-").or(text.strip_prefix("MIG-"))?.replace('-', "");
    Some(digits.to_ascii_lowercase().chars().take(32).collect())
}

/// Any prefix of a UUID is enough, if only one GPU has it.
fn by_uuid<'a>(gpus: &'a [Device], entry: &str) -> Result<Option<&'a Device>, String> {
    let Some(start) = uuid_digits(entry).filter(|start| !start.is_empty()) else { return Ok(None) };
    if gpus.iter().all(|gpu| gpu.uuid.is_none()) {
        return Err(
            "CUDA_VISIBLE_DEVICES contains UUIDs, but the UUIDs of the GPUs are unknown".into()
        );
    }
    let matches = |gpu: &&Device| -> bool {
        gpu.uuid().and_then(uuid_digits).is_some_and(|digits| digits.starts_with(&start))
    };
    Ok(gpus.iter().filter(matches).exactly_one().ok())
}

/// CUDA's number for a GPU under `CUDA_DEVICE_ORDER=PCI_BUS_ID`: how many of the GPUs that it can
/// use have a lower address.
pub(crate) fn index(topology: &Topology<'_>, gpu: &Device) -> Result<usize, String> {
    let unknown = |why: &str| format!("CUDA's number for {gpu} is unknown, since {why}");
    let address = gpu.bus_id().ok_or_else(|| unknown("its PCI address is unknown"))?;
    if let Some(cuda) =
        topology.snapshot.cuda.known().filter(|cuda| cuda.visible_devices == Fact::Absent)
        && cuda.gpus.contains_key(&gpu.id)
    {
        return Ok(cuda.gpus.range(..gpu.id).count());
    }
    let is_before = |other: &&Device| other.bus_id().is_none_or(|other| other < address);
    let before: Vec<&Device> = topology.gpus().iter().filter(is_before).collect();
    if before.iter().any(|other| topology.state(other).is_unresponsive()) {
        return Err(unknown("a GPU with a lower PCI address does not answer; leave out --indices"));
    }
    if topology.gpus().iter().any(|other| topology.state(other).is_in_mig()) {
        return Err(unknown("MIG changes how CUDA numbers the GPUs; leave out --indices"));
    }
    // A source such as an NCCL dump may lack some of the GPUs, but still have NVML's numbers.
    let by_address = topology.gpus().is_sorted_by_key(Device::bus_id);
    Ok(if by_address { gpu.number } else { before.len() })
}
