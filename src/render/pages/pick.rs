//! The result of `topo pick`.

use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::shell::exports;
use super::{Export, Format, Page, Span, Tone, key, key_of, rounded};
use crate::answers::pick::{Optimality, Pick, Placement};
use crate::util::json::Object;
use crate::util::words;

/// The value of `CUDA_DEVICE_ORDER` under which CUDA numbers the GPUs as `--indices` does.
const BY_BUS: &str = "PCI_BUS_ID";

impl Export for Pick<'_> {
    fn page(&self) -> Page {
        let set = words::gpus(self.chosen.iter().map(|gpu| gpu.number));
        let (lead, nics) = match self.rank {
            Some(rank) => (format!("Rank {rank} gets {} of {set}.", self.chosen[rank]), "NIC"),
            None => (format!("Use {set}."), "Nearest NICs"),
        };
        let mut page = Page::default();
        page.lead(Tone::Good.of(lead), why(self));
        let rows = self.placements.iter().map(row).collect();
        page.gap().sparse_list(&["", "Bus ID", "NUMA", nics, "CPUs"], rows);
        if let Some(indices) = &self.indices {
            let list = indices.iter().join(",");
            page.gap().command(format!("CUDA_DEVICE_ORDER={BY_BUS} CUDA_VISIBLE_DEVICES={list}"));
        }
        page
    }

    fn json(&self) -> Object {
        let gpus = self.placements.iter().map(|place| {
            let gpu = json!({
                "name": place.gpu.to_string(),
                "uuid": place.gpu.uuid,
                "cpus": place.cpus,
                "numa_nodes": place.numa_nodes,
                "nics": nics(place),
            });
            (key_of(place.gpu), gpu)
        });
        Object::from(json!({
            "gpus": gpus.collect::<Map<String, Value>>(),
            "rank": self.rank,
            "cuda_visible_devices": visible_devices(self),
            "cuda_device_order": self.indices.as_ref().map(|_| BY_BUS),
            "cpus": self.cpus(),
            "numa_nodes": self.numa_nodes(),
            "nics": self.nics(),
            "worst_link": self.worst.and_then(|labels| labels.certain()).map(|l| l.to_string()),
            "total_gb_per_s": if self.chosen.len() > 1 { rounded(self.total_gb_per_s) } else { None },
            "pairs_without_peer_access": self.refused,
            "exact": self.optimality == Optimality::Best,
            "why": why(self),
        }))
    }

    fn special(&self, format: Format) -> Result<String, String> {
        if format != Format::Env {
            return Err(format.lacking());
        }
        let devices = visible_devices(self).ok_or(
            "--format env needs the GPUs' UUIDs, which only NVML provides; add --indices to use \
             GPU indices instead",
        )?;
        let order = self.indices.as_ref().map(|_| ("CUDA_DEVICE_ORDER", BY_BUS.into()));
        Ok(exports(order.into_iter().chain([
            ("CUDA_VISIBLE_DEVICES", devices),
            ("TOPO_CPUS", self.cpus().to_string()),
            ("TOPO_NUMA_NODES", self.numa_nodes().to_string()),
            ("TOPO_NICS", self.nics().join(",")),
        ])))
    }
}

/// The value of `CUDA_VISIBLE_DEVICES`: numbers if they were asked for, or else UUIDs if all are known.
fn visible_devices(pick: &Pick<'_>) -> Option<String> {
    if let Some(indices) = &pick.indices {
        return Some(indices.iter().join(","));
    }
    let uuids: Option<Vec<&str>> = pick.placements.iter().map(|place| place.gpu.uuid()).collect();
    Some(uuids?.join(","))
}

fn why(pick: &Pick<'_>) -> String {
    let (count, of) = (pick.chosen.len(), pick.candidates);
    let mut text = match (pick.worst, pick.total_gb_per_s) {
        _ if count == 1 => {
            "Links do not matter for a single GPU, so this is the first usable one".into()
        }
        (None, _) => "Their links are unknown".into(),
        (Some(worst), None) => format!("Their worst link is {worst}"),
        (Some(worst), Some(total)) => {
            format!(
                "Their worst link is {worst}, and the nominal bandwidth of all their pairs adds \
                 up to {total:.0} GB/s"
            )
        }
    };
    text += &match pick.optimality {
        _ if count == 1 || count == of => String::new(),
        Optimality::Best => {
            format!(". No other set of {count} out of the {of} candidate GPUs is better")
        }
        Optimality::BestFound => {
            ". This is the best set that was found within the time limit".into()
        }
        Optimality::BestOnPcie => {
            ". The choice is based on PCIe only, because the NVLink connections are unknown".into()
        }
        Optimality::Safest => {
            ". The input does not show every link, so other GPUs may be better connected".into()
        }
    };
    if pick.avoided > 0 {
        text += &format!(". The choice avoids {}", words::count(pick.avoided, "faulty pair"));
    }
    text.push('.');
    if !pick.slow.is_empty() {
        let gpus = words::gpus(pick.slow.iter().map(|gpu| gpu.number));
        text += &format!(" The check found {gpus} to be slow, but no possible set avoids that.");
    }
    if pick.nics_are_down {
        text += " The port of every NIC is down.";
    }
    if pick.refused > 0 {
        text += &format!(" The driver denies peer access to {} of their pairs. ", pick.refused);
        text += &match &pick.to_start {
            Some(change) => format!("They have NVLink, so NCCL will not start without {change}."),
            None => "NCCL then avoids peer access automatically, which is slower.".into(),
        };
    }
    text
}

fn row(place: &Placement<'_>) -> Vec<Span> {
    let dash = |text: String| if text.is_empty() { "-".into() } else { text.into() };
    vec![
        Tone::Strong.of(place.gpu),
        key(place.gpu.bus_id(), &"-").into(),
        dash(place.numa_nodes.to_string()),
        dash(words::some(nics(place), 2)),
        dash(place.cpus.to_string()),
    ]
}

fn nics(place: &Placement<'_>) -> Vec<String> {
    place.nics.iter().filter_map(|nic| nic.description.clone()).collect()
}
