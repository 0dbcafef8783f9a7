//! Finds which devices of two sources are the same. `nvidia-smi` knows a GPU by its number, and
//! most other tools by its address.

use std::collections::BTreeMap;
use std::mem;

use itertools::Itertools;

use super::source;
use crate::snapshot::{Fact, Function, FunctionId, Gpu, Memory, Snapshot, Source};
use crate::topology::{Device, Topology};
use crate::util::words;

type Names = BTreeMap<FunctionId, FunctionId>;

/// Gives the devices of a part the ids that they have in the machine, or says why that cannot be
/// done.
pub(super) fn align(part: &mut Snapshot, machine: &Snapshot) -> Result<(), String> {
    if machine.validate().is_err() {
        return Ok(());
    }
    let topology = Topology::of_any(machine);
    let known = topology.gpus();
    let mut names = nic_names(part, machine);
    if source(part).runs_on_cuda() && !known.is_empty() {
        names = cuda_names(part, &topology)?;
    } else if known.iter().all(|gpu| gpu.bus_id().is_some()) && !known.is_empty() {
        names.extend(gpu_names(part, &topology)?);
    } else if !known.is_empty() {
        number_lost_gpus(part, known, machine.origin.has(Source::SmiMatrix));
    }
    rename(part, &names);
    Ok(())
}

/// Matches GPUs that are known by number to the machine's. `nvidia-smi` numbers GPUs in the order
/// of their addresses, which is enough if both sources list all the GPUs.
fn gpu_names(part: &Snapshot, machine: &Topology<'_>) -> Result<Names, String> {
    let number = |gpu: &Gpu| match gpu.function.get() {
        Some(FunctionId::Gpu(number)) => Some(number),
        _ => None,
    };
    let (known, listed) = (machine.gpus(), part.gpus.items());
    let count = listed.iter().filter_map(number).max().map_or(0, |last| last as usize + 1);
    let has_numbers =
        |gpu: &Device| machine.gpu(gpu).is_some_and(|gpu| gpu.number.known().is_some());
    let numbers_agree = count == known.len() || known.iter().all(has_numbers);

    let mut names = Names::new();
    for (gpu, number) in listed.iter().filter_map(|gpu| Some((gpu, number(gpu)?))) {
        let same_uuid =
            |other: &&Device| other.uuid.is_some() && other.uuid.as_ref() == gpu.uuid.known();
        let by_uuid = known.iter().filter(same_uuid).exactly_one().ok();
        let by_number = known.iter().find(|other| numbers_agree && other.number == number as usize);
        // People often paste only the first rows of nvidia-smi's table.
        let only_table = machine.snapshot.origin.sources.items() == [Source::SmiTable];
        let same = by_uuid.or(by_number).map(|same| same.id);
        let id = FunctionId::Gpu(number);
        names.extend(same.or(only_table.then_some(id)).map(|same| (id, same)));
    }
    if names.values().unique().count() < listed.iter().filter_map(number).count() {
        let (tool, count, others) = (source(part), words::count(listed.len(), "GPU"), known.len());
        return Err(format!(
            "{tool} has {count} and the other sources have {others}; the GPUs cannot be matched, \
             so {tool} is ignored"
        ));
    }
    Ok(names)
}

/// Matches a CUDA program's GPUs to the machine's, by address if possible. Otherwise CUDA is
/// assumed to number them as it did for another program, or else as `nvidia-smi` does.
fn cuda_names(part: &mut Snapshot, machine: &Topology<'_>) -> Result<Names, String> {
    let (known, own) =
        (machine.gpus(), part.cuda.known().into_iter().flat_map(|cuda| &cuda.gpus).collect_vec());
    let mut names = Names::new();
    for (place, &(&id, gpu)) in own.iter().enumerate() {
        let same = if id.address().is_some() && known.iter().any(|other| other.bus_id().is_some()) {
            known.iter().find(|other| other.id == id)
        } else if id.address().is_some() && own.len() == known.len() {
            known.get(place)
        } else {
            part.origin.order_assumed = true;
            let has_ordinals = known.iter().any(|other| machine.cuda_ordinal(other).is_some());
            known.iter().find(|other| {
                if has_ordinals {
                    machine.cuda_ordinal(other) == Some(gpu.ordinal)
                } else {
                    other.number == gpu.ordinal as usize
                }
            })
        };
        let tool = source(part);
        let missing = || {
            format!(
                "{tool} has a GPU, {id}, that the other sources do not have, so its output is \
                 ignored"
            )
        };
        names.insert(id, same.ok_or_else(missing)?.id);
    }
    if part.origin.order_assumed {
        // A model on the wrong GPU would mislead the rules for NVLink.
        let gpus = part.gpus.items_mut();
        if gpus.len() != known.len() || !gpus.iter().map(|gpu| gpu.name.known()).all_equal() {
            gpus.iter_mut().for_each(|gpu| gpu.name = Fact::NotCollected);
        }
    }
    Ok(names)
}

/// Numbers the lost GPUs when the machine's GPUs are known only by number. An error message names a
/// lost GPU by its address, and a matrix omits exactly that GPU's number.
fn number_lost_gpus(part: &mut Snapshot, known: &[Device], has_matrix: bool) {
    if source(part) == Source::KernelLog {
        let logged = part.kernel_log.items().iter().filter(|one| !one.event().is_harmless());
        let unmatched = logged.map(|one| FunctionId::from(one.function)).unique();
        let unmatched = unmatched.filter(|id| part.pci.get(id).is_some_and(Function::is_gpu));
        let unmatched =
            words::some(unmatched.filter(|&id| known.iter().all(|gpu| gpu.id != id)), 4);
        let losses = part.kernel_log.items().iter().filter(|one| one.event().is_loss());
        part.origin.lost.extend(losses.map(|one| FunctionId::from(one.function)));
        part.pci.retain(|_, function| !function.is_gpu());
        if !unmatched.is_empty() {
            part.origin.doubts.push(format!(
                "the kernel log has errors for {unmatched}, but no source says which GPU that is"
            ));
        }
    }
    // A list with no missing number may be from before the GPU was lost.
    let has_gap = known.last().is_some_and(|last| last.number >= known.len());
    if !has_matrix
        && !has_gap
        && let Some(gpus) = part.gpus.known_mut()
    {
        let is_unnumbered = |gpu: &mut Gpu| gpu.is_lost() && gpu.number.known().is_none();
        for id in gpus.extract_if(.., is_unnumbered).filter_map(|gpu| gpu.function.get()) {
            part.pci.remove(&id);
            part.origin.lost.insert(id);
            part.origin.doubts.push(format!("no source says which GPU is at {id}"));
        }
    }
    let mut free = (0..).filter(|&number| known.iter().all(|gpu| gpu.number != number as usize));
    for gpu in part.gpus.known_mut().into_iter().flatten().filter(|gpu| gpu.is_lost()) {
        let is_free = |&number: &u32| known.iter().all(|gpu| gpu.number != number as usize);
        gpu.number = gpu.number.get().filter(is_free).or_else(|| free.next()).into();
    }
}

/// Matches NICs by RDMA name, which is all that a matrix has in common with other sources.
fn nic_names(part: &Snapshot, machine: &Snapshot) -> Names {
    let unaddressed = part.nics.items().iter().filter(|nic| nic.function.address().is_none());
    let pairs = unaddressed.cartesian_product(machine.nics.items());
    let same =
        pairs.filter(|(ours, theirs)| ours.name.known().is_some() && ours.name == theirs.name);
    same.map(|(ours, theirs)| (ours.function, theirs.function)).collect()
}

/// Gives the devices new ids, wherever the snapshot names them.
pub(super) fn rename(part: &mut Snapshot, names: &Names) {
    let Snapshot { origin, pci, gpus, nics, disks, cuda, live, results, counters, paste, .. } =
        part;
    let new = |id: FunctionId| names.get(&id).copied().unwrap_or(id);
    let rename = |id: &mut FunctionId| *id = new(*id);
    rename_keys(pci, new);
    nics.items_mut().iter_mut().for_each(|nic| rename(&mut nic.function));
    disks.items_mut().iter_mut().for_each(|disk| rename(&mut disk.function));
    counters.items_mut().iter_mut().for_each(|count| rename(&mut count.function));
    part.selected.iter_mut().flatten().for_each(rename);
    for gpu in gpus.items_mut() {
        gpu.function.known_mut().into_iter().for_each(rename);
        gpu.nvlinks.items_mut().iter_mut().flat_map(|bundle| &mut bundle.address).for_each(rename);
        gpu.p2p.values_mut().filter_map(Fact::known_mut).for_each(|row| rename_keys(row, new));
    }
    if let Some(cuda) = cuda.known_mut() {
        rename_keys(&mut cuda.gpus, new);
        cuda.gpus.values_mut().for_each(|gpu| rename_keys(&mut gpu.peers, new));
    }
    if let Some(live) = live.known_mut() {
        rename_keys(&mut live.host_nodes, new);
        rename_keys(&mut live.withdrawn, new);
        live.multicast.iter_mut().flat_map(|test| &mut test.gpus).for_each(rename);
    }
    let ranks = part.runs.iter_mut().flat_map(|run| &mut run.ranks);
    ranks.flat_map(|rank| &mut rank.gpu).for_each(rename);
    for record in results {
        rename(&mut record.from);
        if let Memory::Gpu(owner) = &mut record.to {
            rename(owner);
        }
    }
    if let Some(paste) = paste.known_mut() {
        paste.matrix.rows.iter_mut().flat_map(|row| &mut row.function).for_each(rename);
    }
    if let Some(rows) = &mut origin.inferred {
        rename_keys(rows, new);
        for row in rows.values_mut() {
            row.open = row.open.iter().copied().map(new).collect();
        }
    }
}

fn rename_keys<T>(map: &mut BTreeMap<FunctionId, T>, new: impl Fn(FunctionId) -> FunctionId) {
    *map = mem::take(map).into_iter().map(|(id, value)| (new(id), value)).collect();
}
