//! Reads `nvidia-smi -q`: for each GPU its address and identity, its health, MIG, and the fabric.

use itertools::Itertools;

use super::{fabric, health};
use crate::import::{build, parts};
use crate::snapshot::{BusId, Fact, FunctionId, Gpu, Nvml, Snapshot, Source};

/// Each output in the text is a part of its own.
pub(in crate::import) fn read(text: &str) -> Vec<Snapshot> {
    const MOST: usize = 64;
    let titles = text.match_indices("NVSMI LOG").map(|(title, _)| title);
    let starts = titles.map(|title| text[..title].trim_end_matches('=').len());
    let outputs = starts.chain([text.len()]).tuple_windows();
    let mut parts = Vec::new();
    for part in outputs.filter_map(|(start, end)| read_one(&text[..end], start)) {
        if parts.len() == MOST {
            let doubt = format!("only the first {MOST} outputs of `nvidia-smi -q` were read");
            parts.push(build::blank(Source::SmiQuery).doubting(doubt));
            break;
        }
        if !parts.contains(&part) {
            parts.push(part);
        }
    }
    parts
}

fn read_one(text: &str, start: usize) -> Option<Snapshot> {
    let mut snapshot = build::blank(Source::SmiQuery);
    let (mut gpus, mut attached): (Vec<Gpu>, Option<usize>) = (Vec::new(), None);
    // Pasted text loses its indentation, so a value's group is the last heading above it.
    let (mut group, mut is_volatile) = ("", false);
    for line in parts::lines_from(text, start).filter(|line| !line.is_empty()) {
        match line.split_once(" :").map(|(key, value)| (key.trim_end(), value.trim())) {
            Some(("Driver Version", version)) => snapshot.nvml = driver(version),

            Some(("Timestamp", time)) if gpus.is_empty() => {
                snapshot.origin.local_time = Some(time.into())
            }
            Some(("Attached GPUs", count)) => attached = count.parse().ok(),
            Some((key, value)) => {
                if let Some(gpu) = gpus.last_mut() {
                    add(gpu, group, key, value);
                }
            }
            None => {
                is_volatile = line == "Volatile" || is_volatile && line.ends_with(" Bit");
                group =
                    if is_volatile && line == "Double Bit" { "Volatile Double Bit" } else { line };
                if let Some(Ok(address)) = line.strip_prefix("GPU ").map(str::parse::<BusId>)
                    && !add_gpu(&mut snapshot, &mut gpus, address)
                {
                    break;
                }
            }
        }
    }
    finish(snapshot, gpus, attached)
}

pub(super) fn driver(version: &str) -> Fact<Nvml> {
    Fact::Known(Nvml {
        driver: Fact::Known(version.into()),
        confidential_computing: Fact::NotCollected,
    })
}

/// Starts a new GPU. Returns false if the output has already listed this address.
pub(super) fn add_gpu(snapshot: &mut Snapshot, gpus: &mut Vec<Gpu>, address: BusId) -> bool {
    let id = FunctionId::Address(address);
    let is_new = snapshot.pci.insert(id, parts::bare_gpu()).is_none();
    if is_new {
        gpus.push(Gpu { function: Fact::Known(id), ..Gpu::default() });
    } else {
        snapshot.origin.doubts.push(format!(
            "`nvidia-smi -q` shows {id} twice, so the rest of that output is ignored"
        ));
    }
    is_new
}

pub(super) fn finish(
    mut snapshot: Snapshot,
    mut gpus: Vec<Gpu>,
    attached: Option<usize>,
) -> Option<Snapshot> {
    if gpus.is_empty() {
        return None;
    }
    // The GPUs are listed in the order of their numbers, but `-i` or a cut may have left some out.
    if attached == Some(gpus.len()) {
        gpus.iter_mut().zip(0..).for_each(|(gpu, number)| gpu.number = Fact::Known(number));
    } else if let Some(attached) = attached {
        let doubt = format!("`nvidia-smi -q` shows only {} of its {attached} GPUs", gpus.len());
        snapshot.origin.doubts.push(doubt);
    }
    snapshot.gpus = Fact::Known(gpus);
    Some(snapshot)
}

/// Reads one value. Its `group` is the last line above it that has no value.
pub(super) fn add(gpu: &mut Gpu, group: &str, key: &str, value: &str) {
    // Such as `2 [Deprecated; see field Cliques]`.
    let value = value.split_once(" [").map_or(value, |(value, _remark)| value);
    match (group, key) {
        _ if value == "N/A" || value.is_empty() => {}
        _ if value == "GPU requires reset" => health::add(&mut gpu.health, group, key, value),
        (_, "Product Name") => gpu.name = Fact::Known(value.into()),
        (_, "GPU UUID") => gpu.uuid = super::uuid(value),
        (_, "Serial Number") => gpu.serial = Fact::Known(value.into()),
        ("MIG Mode", "Current") => gpu.mig = Fact::Known(value == "Enabled"),
        ("FB Memory Usage", "Total") => {
            gpu.memory_mib =
                Fact::if_stated(value.strip_suffix(" MiB").and_then(|mib| mib.parse().ok()));
        }
        ("Fabric" | "Health", _) => fabric::add(&mut gpu.fabric, key, value),
        _ => health::add(&mut gpu.health, group, key, value),
    }
}
