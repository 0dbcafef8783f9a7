//! The rules that a snapshot must keep beyond its shape. All later code relies on them.

use std::collections::BTreeSet;

use super::{Bundle, BusId, IdSet, MAX_DEPTH, Parent, Snapshot};
use crate::Error;

/// The most GPUs, NICs and disks together.
const MAX_DEVICES: usize = 4096;
/// The kernel's own limit on NUMA nodes.
const MAX_NODES: usize = 1024;

impl Snapshot {
    pub(crate) fn validate(&self) -> Result<(), Error> {
        self.validate_tree()
            .and_then(|()| self.validate_nvml())
            .and_then(|()| self.validate_references())
            .map_err(|cause| Error::BadSnapshot(format!("the snapshot is inconsistent: {cause}")))
    }

    fn validate_tree(&self) -> Result<(), String> {
        for (id, function) in &self.pci {
            let listed = match function.parent {
                Parent::Host(bus) => self.host_bridges.contains_key(&bus),
                Parent::Bridge(bridge) => self.pci.contains_key(&bridge),
            };
            if !listed {
                return Err(format!("{id} sits below {}, which is not listed", function.parent));
            }
            if self.chain(*id).nth(MAX_DEPTH + 1).is_some() {
                return Err(format!("the bridges above {id} form a loop, or exceed {MAX_DEPTH}"));
            }
        }
        if self.numa.len() > MAX_NODES {
            return Err(format!("it has more than the limit of {MAX_NODES} NUMA nodes"));
        }
        for (id, node) in &self.numa {
            if node.distances.known().is_some_and(|row| row.len() != self.numa.len()) {
                return Err(format!("NUMA node {id} does not have one distance for each node"));
            }
        }
        Ok(())
    }

    fn validate_nvml(&self) -> Result<(), String> {
        let mut seen = BTreeSet::new();
        for (index, gpu) in self.nvml.known().iter().flat_map(|nvml| &nvml.gpus).enumerate() {
            if let Some(id) = gpu.bus_id.get()
                && !seen.insert(id)
            {
                return Err(format!("two GPUs have the address {id}"));
            }
            let mut free: IdSet = (0..Bundle::MAX_LINKS).collect();
            for Bundle { links, .. } in gpu.nvlinks.known().into_iter().flatten() {
                if links.is_empty() || !links.without(&free).is_empty() {
                    return Err(format!("GPU{index} cannot have the NVLinks \"{links}\""));
                }
                free = free.without(links);
            }
        }
        Ok(())
    }

    fn validate_references(&self) -> Result<(), String> {
        let devices = self.devices();
        if devices.len() > MAX_DEVICES {
            return Err(format!("it has more than the limit of {MAX_DEVICES} devices"));
        }
        let gpus = devices.iter().filter(|device| device.is_gpu());
        let gpus: BTreeSet<BusId> = gpus.filter_map(|gpu| gpu.bus_id).collect();
        let results = self.live.known().into_iter().flat_map(|live| &live.gpus);
        let tested = results.flat_map(|(id, trials)| trials.peers.keys().chain([id]));
        match tested.chain(self.selected.iter().flatten()).find(|id| !gpus.contains(id)) {
            Some(id) => Err(format!("its check names {id}, which is not one of its GPUs")),
            None => Ok(()),
        }
    }
}
