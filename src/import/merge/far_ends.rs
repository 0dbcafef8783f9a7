//! Identifies the device at the other end of each link in `nvidia-smi nvlink`, which gives at most
//! its address.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{identity, source};
use crate::snapshot::{Bundle, FunctionId, Gpu, IdSet, LinkState, Remote, Snapshot, Source};

/// For each GPU that has links to addresses: how many go to each.
type LinkCounts = BTreeMap<FunctionId, BTreeMap<FunctionId, u32>>;

pub(super) fn resolve(part: &mut Snapshot, machine: Option<&Snapshot>) {
    if source(part) != Source::SmiNvlink {
        return;
    }
    if let Some(numbers) = as_peers(&links(part)) {
        identity::rename(part, &numbers);
    }
    let links = links(part);
    // No GPU is linked to itself. So if two GPUs have the same set of remote addresses, those
    // addresses are NVSwitches.
    let sets = links.values().map(|ends| ends.keys().copied().collect_vec());
    let switches: BTreeSet<FunctionId> = sets.duplicates().flatten().collect();

    for gpu in part.gpus.items_mut() {
        for bundle in gpu.nvlinks.items_mut() {
            let Some(id) = bundle.address else { continue };
            bundle.remote = match machine.and_then(|machine| machine.pci.get(&id)) {
                Some(function) if function.is_gpu() => Remote::Gpu,
                Some(function) if function.is_nvswitch() => Remote::Switch,
                Some(function) if function.class.known().is_some() => Remote::Unknown,
                _ if links.contains_key(&id) => Remote::Gpu,
                _ if switches.contains(&id) => Remote::Switch,
                _ => Remote::NotStated,
            };
        }
    }
}

fn links(part: &Snapshot) -> LinkCounts {
    let ends = |gpu: &Gpu| {
        let mut ends = BTreeMap::new();
        for bundle in gpu.active_nvlinks() {
            if let Some(address) = bundle.address {
                *ends.entry(address).or_default() += bundle.count();
            }
        }
        (!ends.is_empty()).then_some((gpu.function.get()?, ends))
    };
    part.gpus.items().iter().filter_map(ends).collect()
}

/// If the remote addresses are those of the listed GPUs themselves, maps each address to its GPU.
/// The addresses are matched to the GPUs in order, and the match is accepted only if every link
/// then has a reverse link.
fn as_peers(links: &LinkCounts) -> Option<BTreeMap<FunctionId, FunctionId>> {
    let addresses: BTreeSet<FunctionId> =
        links.values().flat_map(|ends| ends.keys()).copied().collect();
    if addresses.len() != links.len() || links.keys().any(|gpu| gpu.address().is_some()) {
        return None;
    }
    let gpu_at: BTreeMap<_, _> = addresses.iter().copied().zip(links.keys().copied()).collect();
    let leads_back = |(own, gpu): (&FunctionId, &FunctionId)| {
        links[gpu].keys().all(|peer| peer != own && links[&gpu_at[peer]].contains_key(own))
    };
    gpu_at.iter().all(leads_back).then_some(gpu_at)
}

/// Combines two sources' NVLinks for one GPU. One source may know the links' states, and the other
/// their remote ends. If both know the remote ends, `trees::contradiction` compares their labels
/// instead. The error describes an inconsistency.
pub(super) fn combine(
    ours: &mut Vec<Bundle>,
    mut theirs: Vec<Bundle>,
    of_one_tool: bool,
) -> Result<(), String> {
    let is_active = |bundle: &Bundle| bundle.state != LinkState::Down;
    let is_untold = |bundle: &Bundle| is_active(bundle) && bundle.remote == Remote::NotStated;
    let up = |bundles: &[Bundle]| -> u32 {
        bundles.iter().filter(|one| is_active(one)).map(Bundle::count).sum()
    };
    let (fewer, more) = if up(&theirs) < up(ours) { (&theirs, &*ours) } else { (&*ours, &theirs) };
    let says_down = !fewer.iter().all(is_active) || of_one_tool && fewer.is_empty();
    if says_down && up(fewer) < up(more) {
        let what = format!(
            "{} NVLinks up in one source and {} in another, so the lower number is used",
            up(fewer),
            up(more)
        );
        *ours = fewer.clone();
        return Err(what);
    }
    if !ours.iter().any(is_untold) {
        if !theirs.iter().any(is_untold) {
            return Ok(());
        }
        std::mem::swap(ours, &mut theirs);
    }
    let active = ours.iter().filter(|bundle| is_active(bundle));
    let mut active = active.flat_map(|bundle| bundle.links.iter()).sorted();
    theirs.retain(is_active);
    let (up, ends) = (active.len() as u32, theirs.iter().map(Bundle::count).sum::<u32>());
    if ends > up {
        return Err(format!("{up} NVLinks up, but remote devices are listed for {ends} links"));
    }
    for bundle in &mut theirs {
        bundle.links = active.by_ref().take(bundle.count() as usize).collect();
    }
    // The remaining links lead to a CPU, or to a GPU that the source cannot see.
    let links: IdSet = active.collect();
    if !links.is_empty() {
        theirs.push(Bundle { links, state: LinkState::Up, remote: Remote::Gpu, address: None });
    }
    ours.retain(|bundle| !is_active(bundle));
    ours.extend(theirs);
    Ok(())
}
