//! Which GPUs CUDA shows, and in what order.

use crate::machine::Machine;

/// The GPU of each ordinal, given the value of `CUDA_VISIBLE_DEVICES`.
pub fn assign(machine: &Machine, selection: Option<&str>) -> Vec<usize> {
    let mut gpus = machine.visible.clone();
    gpus.retain(|&gpu| machine.gpus[gpu].lost.is_none());
    let order = &machine.driver.cuda_order;
    gpus.sort_by_key(|gpu| order.iter().position(|listed| listed == gpu).unwrap_or(usize::MAX));
    let Some(selection) = selection else { return gpus };

    let find = |entry: &str| -> Option<usize> {
        if !entry.starts_with("GPU-") {
            return gpus.get(entry.parse::<usize>().ok()?).copied();
        }
        let mut matches = gpus.iter().filter(|&&gpu| machine.gpus[gpu].uuid().starts_with(entry));
        matches.next().copied().filter(|_| matches.next().is_none())
    };
    // The list ends at the first entry that does not name exactly one GPU.
    selection.split(',').map(str::trim).map_while(find).collect()
}
