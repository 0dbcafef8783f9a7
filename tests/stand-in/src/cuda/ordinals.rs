//! Which GPUs CUDA shows, and in what order.

use super::{Result, code};
use crate::machine::Machine;

/// The GPU of each ordinal, given the value of `CUDA_VISIBLE_DEVICES`.
pub fn assign(machine: &Machine, selection: Option<&str>) -> Result<Vec<usize>> {
    let mut gpus = machine.visible.clone();
    gpus.retain(|&gpu| machine.gpus[gpu].lost.is_none());
    let order = &machine.driver.cuda_order;
    gpus.sort_by_key(|gpu| order.iter().position(|listed| listed == gpu).unwrap_or(usize::MAX));
    let Some(selection) = selection else {
        gpus.retain(|&gpu| machine.gpus[gpu].mig || !machine.driver.mig_hides);
        return Ok(gpus);
    };

    // The first entry decides whether all are numbers or UUIDs.
    let find = |entry: &str| -> Option<usize> {
        if !selection.starts_with("GPU-") {
            return gpus.get(entry.parse::<usize>().ok()?).copied();
        }
        let mut matches = gpus.iter().filter(|&&gpu| machine.gpus[gpu].uuid().starts_with(entry));
        if let (Some(&gpu), None) = (matches.next(), matches.next()) { Some(gpu) } else { None }
    };
    // The list ends at the first entry that does not name exactly one GPU.
    let mut selected = Vec::new();
    for gpu in selection.split(',').map(str::trim).map_while(find) {
        if selected.contains(&gpu) {
            return Err(code::INVALID_DEVICE);
        }
        selected.push(gpu);
    }
    Ok(selected)
}
