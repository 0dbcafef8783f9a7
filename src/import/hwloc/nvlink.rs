//! Turns hwloc's table of NVLink bandwidths into links.
//!
//! The table exists only if hwloc had its NVML plugin, so a missing table does not mean that there
//! is no NVLink.

use std::collections::BTreeMap;

use roxmltree::Node;

use super::distances;
use crate::import::build;
use crate::snapshot::{Fact, Function, FunctionId, Gpu, Hex, Remote, Snapshot};

pub(super) fn add(
    root: Node<'_, '_>,
    indexed: &BTreeMap<u32, FunctionId>,
    snapshot: &mut Snapshot,
    gpus: &mut BTreeMap<FunctionId, Gpu>,
) {
    let Some((keys, values)) = distances(root, "NVLinkBandwidth") else { return };
    // A key is `OSDev:802`, or the bare index where all are of one type.
    let function = |key: &str| indexed.get(&key.rsplit(':').next()?.parse().ok()?).copied();
    let ends: Vec<(Remote, Option<FunctionId>)> = keys
        .iter()
        .map(|key| match function(key) {
            Some(id) if gpus.contains_key(&id) => (Remote::Gpu, Some(id)),
            Some(id) if snapshot.pci[&id].is_nvswitch() => (Remote::Switch, Some(id)),
            _ if key.starts_with("Package") => (Remote::Cpu, None),
            id => (Remote::Unknown, id),
        })
        .collect();

    for (&(_, own), row) in ends.iter().zip(values.chunks(keys.len())) {
        let Some((id, gpu)) = own.and_then(|id| Some((id, gpus.get_mut(&id)?))) else { continue };
        let unit = mb_per_link(&snapshot.pci[&id]);
        let others = || row.iter().zip(&ends).filter(|(_, end)| end.1 != own);
        let counts = others().map(|(rate, &(remote, address))| (rate / unit, remote, address));
        match build::counted_bundles(counts) {
            Some(bundles) if others().all(|(rate, _)| rate % unit == 0) => {
                gpu.nvlinks = Fact::Known(bundles);
            }
            _ => snapshot.origin.doubts.push(format!(
                "hwloc's NVLink bandwidths for {id} do not match a whole number of links, so they \
                 are ignored"
            )),
        }
    }
}

/// The bandwidth that hwloc counts for one link, in MB/s. Newer GPU generations have higher device
/// ids.
fn mb_per_link(gpu: &Function) -> u32 {
    const VOLTA: u32 = 0x1d80;
    const BLACKWELL: u32 = 0x2900;
    match gpu.device.get() {
        Some(Hex(..VOLTA)) => 20_000,
        Some(Hex(BLACKWELL..)) => 50_000,
        _ => 25_000,
    }
}
