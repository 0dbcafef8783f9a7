//! Reads `nvidia-smi -q`: for each GPU its address and identity, MIG, and the fabric.

use super::fabric;
use crate::import::{build, parts};
use crate::snapshot::{BusId, Fact, FunctionId, Gpu, Nvml, Snapshot, Source};

pub(in crate::import) fn read(text: &str) -> Option<Snapshot> {
    let start = text[..text.find("NVSMI LOG")?].trim_end_matches('=').len();
    let mut snapshot = build::blank(Source::SmiQuery);
    let (mut gpus, mut attached): (Vec<Gpu>, Option<usize>) = (Vec::new(), None);
    let mut group = "";
    for line in parts::lines_from(text, start).filter(|line| !line.is_empty()) {
        match line.split_once(" :").map(|(key, value)| (key.trim_end(), value.trim())) {
            Some(("Driver Version", version)) => {
                let driver = Fact::Known(version.into());
                snapshot.nvml =
                    Fact::Known(Nvml { driver, confidential_computing: Fact::NotCollected });
            }
            Some(("Attached GPUs", count))
                if attached.is_some() && count.parse().ok() == attached =>
            {
                break;
            }
            Some(("Attached GPUs", count)) => attached = count.parse().ok(),
            Some((key, value)) => {
                if let Some(gpu) = gpus.last_mut() {
                    add(gpu, group, key, value);
                }
            }
            None => {
                group = line;
                if let Some(Ok(address)) = line.strip_prefix("GPU ").map(str::parse::<BusId>) {
                    let id = FunctionId::Address(address);
                    if snapshot.pci.insert(id, parts::bare_gpu()).is_some() {
                        break;
                    }
                    gpus.push(Gpu { function: Fact::Known(id), ..Gpu::default() });
                }
            }
        }
    }
    if gpus.is_empty() {
        return None;
    }
    // They come in the order of their numbers, unless `-i` or a cut left some out.
    if attached == Some(gpus.len()) {
        gpus.iter_mut().zip(0..).for_each(|(gpu, number)| gpu.number = Fact::Known(number));
    } else if let Some(attached) = attached {
        let doubt = format!("`nvidia-smi -q` shows only {} of its {attached} GPUs", gpus.len());
        snapshot.origin.doubts.push(doubt);
    }
    snapshot.gpus = Fact::Known(gpus);
    Some(snapshot)
}

/// Takes one value. Its `group` is the last line above it that has none.
fn add(gpu: &mut Gpu, group: &str, key: &str, value: &str) {
    // Such as `2 [Deprecated; see field Cliques]`.
    let value = value.split_once(" [").map_or(value, |(value, _remark)| value);
    match (group, key) {
        _ if value == "N/A" => {}
        (_, "Product Name") => gpu.name = Fact::Known(value.into()),
        (_, "GPU UUID") => gpu.uuid = super::uuid(value),
        (_, "Serial Number") => gpu.serial = Fact::Known(value.into()),
        ("MIG Mode", "Current") => gpu.mig = Fact::Known(value == "Enabled"),
        ("FB Memory Usage", "Total") => {
            gpu.memory_mib =
                Fact::if_stated(value.strip_suffix(" MiB").and_then(|mib| mib.parse().ok()));
        }
        ("Fabric" | "Health", _) => fabric::add(&mut gpu.fabric, key, value),
        _ => {}
    }
}
