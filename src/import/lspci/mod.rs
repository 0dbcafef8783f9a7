//! Reads the output of `lspci`: lists at any level of `-v`, and the trees of `-t`.
//!
//! One text can hold several, such as a bare tree and the list that names its functions.

mod details;
mod list;
mod names;
mod tree;

use std::collections::BTreeMap;

use super::build;
use crate::import::parts;
use crate::snapshot::{
    BusId, Cause, Fact, Function, FunctionId, Gpu, HostBridge, Nic, Parent, ReadError, Snapshot,
    Source,
};

/// What the text says of one function.
#[derive(Default)]
struct Entry {
    function: Function,
    /// Whether it has the lines of `-v`.
    is_verbose: bool,
    /// A bridge's first and last bus.
    buses: Option<(u8, u8)>,
    /// Whether a port has something at the other end of its link.
    is_linked: bool,
    /// Whether its configuration space reads as all ones.
    is_dead: bool,
}

type Entries = BTreeMap<BusId, Entry>;

/// Returns `None` if the text lists no function.
pub(super) fn read(text: &str) -> Option<Snapshot> {
    let mut snapshot = build::blank(Source::Lspci);
    let mut entries = list::read(text, &mut snapshot.origin.doubts);
    list::by_bus_numbers(&mut entries, &mut snapshot.origin.doubts);
    tree::read(text, &mut entries, &mut snapshot.origin.doubts);
    if entries.is_empty() {
        return None;
    }

    let (mut gpus, mut nics) = (Vec::new(), Vec::new());
    for (address, entry) in entries {
        let id = FunctionId::Address(address);
        if let Fact::Known(Parent::Host(host)) = entry.function.parent {
            snapshot.host_bridges.insert(host, HostBridge::default());
        }
        if entry.function.is_gpu() {
            let mut gpu = Gpu { function: Fact::Known(id), ..Gpu::default() };
            if entry.is_dead && is_laptop_gpu(&entry.function) {
                let warning = format!(
                    "the laptop GPU {id} is powered down (rev ff), so lspci could not read it"
                );
                snapshot.warnings.push(warning);
            } else if entry.is_dead {
                let reason = format!("{id} does not respond: lspci reads only 0xff bytes from it");
                gpu.error = Some(ReadError { cause: Cause::GpuLost, code: None, reason });
            }
            gpus.push(gpu);
        } else if entry.function.can_do_rdma() {
            nics.push(Nic::new(id, Fact::NotCollected));
        }
        snapshot.pci.insert(id, entry.function);
    }
    if gpus.iter().any(Gpu::is_lost) {
        snapshot.gpus = Fact::Known(gpus);
    }
    if !nics.is_empty() {
        snapshot.nics = Fact::Known(nics);
    }
    parts::place_host_bridges(&mut snapshot);
    Some(snapshot)
}

/// A laptop turns its GPU off while that is idle, and lspci then reads only ones, as from a lost
/// GPU.
fn is_laptop_gpu(gpu: &Function) -> bool {
    let is_mobile = |word: &str| {
        let is_numbered = |rest: &str| rest.ends_with(|c: char| c.is_ascii_digit());
        matches!(word, "Mobile" | "Laptop" | "Max-Q")
            || word.strip_prefix("MX").is_some_and(is_numbered)
            || word.trim_end_matches('X').strip_suffix('M').is_some_and(is_numbered)
    };
    let model = gpu.model.as_deref().unwrap_or_default();
    // The RTX PRO 6000 Max-Q Workstation Edition is a desktop card.
    model.split([' ', '/']).any(is_mobile) && !model.contains("Workstation")
}

/// Fills in a function's missing ids and model from another entry for the same function.
fn fill_ids(function: &mut Function, other: Function) {
    let ids = [
        (&mut function.vendor, other.vendor),
        (&mut function.device, other.device),
        (&mut function.class, other.class),
    ];
    for (own, other) in ids {
        if own.known().is_none() {
            *own = other;
        }
    }
    function.model = function.model.take().or(other.model);
}
