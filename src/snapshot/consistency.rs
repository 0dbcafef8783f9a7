//! The invariants of a snapshot that its types cannot express. All later code relies on them.

use std::collections::BTreeSet;
use std::iter;

use super::{
    Bundle, Cluster, Function, FunctionId, IdSet, MAX_DEPTH, Memory, Parent, Paste, RunKind,
    Snapshot,
};
use crate::Error;

/// The maximum number of GPUs, NICs and disks together.
pub(crate) const MAX_DEVICES: usize = 4096;
/// The kernel's own limit on NUMA nodes.
pub(crate) const MAX_NODES: usize = 1024;

impl Snapshot {
    pub(crate) fn validate(&self) -> Result<(), Error> {
        self.validate_tree()
            .and_then(|()| self.validate_numa())
            .and_then(|()| self.validate_gpus())
            .and_then(|()| self.validate_devices())
            .and_then(|()| self.validate_paste())
            .and_then(|()| self.validate_nccl())
            .and_then(|()| self.validate_cluster())
            .map_err(|cause| Error::BadSnapshot(format!("the snapshot is inconsistent: {cause}")))
    }

    fn validate_tree(&self) -> Result<(), String> {
        let bridge_above = |id: &FunctionId| self.pci.get(id)?.parent.get()?.bridge();
        for (&id, function) in &self.pci {
            let Some(parent) = function.parent.get() else { continue };
            let listed = match parent {
                Parent::Host(host) => self.host_bridges.contains_key(&host),
                Parent::Bridge(bridge) => self.pci.contains_key(&bridge),
            };
            if !listed {
                return Err(format!("{id} sits below {parent}, which is not listed"));
            }
            if iter::successors(Some(id), bridge_above).nth(MAX_DEPTH + 1).is_some() {
                return Err(format!(
                    "the bridges above {id} form a loop, or there are more than {MAX_DEPTH} of them"
                ));
            }
        }
        Ok(())
    }

    fn validate_paste(&self) -> Result<(), String> {
        let Some(Paste { matrix, .. }) = self.paste.known() else { return Ok(()) };
        let size = matrix.rows.len();
        if matrix.labels.len() != size || matrix.labels.iter().any(|row| row.len() != size) {
            return Err("its matrix does not have one label for each pair".into());
        }
        Ok(())
    }

    /// A setting is printed as a shell command for the user to paste, so it must not contain shell
    /// syntax.
    fn validate_nccl(&self) -> Result<(), String> {
        let is_word = |text: &str| {
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.,=".contains(&byte))
        };
        for (name, value) in self.runs.iter().flat_map(|run| &run.setting) {
            if !(name.starts_with("NCCL_") && is_word(name) && value.as_deref().is_none_or(is_word))
            {
                return Err(format!(
                    "{name:?} with the value {value:?} is not a valid NCCL setting"
                ));
            }
        }
        Ok(())
    }

    fn validate_cluster(&self) -> Result<(), String> {
        let Some(cluster) = &self.cluster else { return Ok(()) };
        let partners = self.runs.iter().filter_map(|run| match run.kind {
            RunKind::Pair(node) | RunKind::Across(node) => Some(node),
            _ => None,
        });
        let mut others = partners.chain(cluster.missing.keys().copied());
        let is_invalid = |node: u32| node == cluster.node || node >= cluster.size;
        if cluster.size > Cluster::MOST_NODES
            || cluster.node >= cluster.size
            || others.any(is_invalid)
        {
            return Err(format!(
                "its node numbers are not valid for a cluster of {} nodes",
                cluster.size
            ));
        }
        Ok(())
    }

    fn validate_numa(&self) -> Result<(), String> {
        let Some(nodes) = self.numa.known() else { return Ok(()) };
        if nodes.len() > MAX_NODES {
            return Err(format!("it has more than the limit of {MAX_NODES} NUMA nodes"));
        }
        for (id, node) in nodes {
            if node.distances.known().is_some_and(|row| row.len() != nodes.len()) {
                return Err(format!("NUMA node {id} does not have one distance for each node"));
            }
        }
        Ok(())
    }

    fn validate_gpus(&self) -> Result<(), String> {
        let (mut functions, mut numbers) = (BTreeSet::new(), BTreeSet::new());
        for (index, gpu) in self.gpus.items().iter().enumerate() {
            if let Some(id) = gpu.function.get()
                && !functions.insert(id)
            {
                return Err(format!("two GPUs have the address {id}"));
            }
            if let Some(number) = gpu.number.get()
                && !numbers.insert(number)
            {
                return Err(format!("two GPUs have the number {number}"));
            }
            let mut free: IdSet = (0..Bundle::MAX_LINKS).collect();
            for Bundle { links, .. } in gpu.nvlinks.items() {
                if links.is_empty() || !links.without(&free).is_empty() {
                    return Err(format!("GPU{index} cannot have the NVLinks \"{links}\""));
                }
                free = free.without(links);
            }
        }
        Ok(())
    }

    fn validate_devices(&self) -> Result<(), String> {
        let listed = self.gpus.items();
        let in_tree = self.pci.iter().filter(|(_, function)| function.is_gpu());
        let mut gpus: BTreeSet<FunctionId> = in_tree.map(|(&id, _)| id).collect();
        let gpu_count = if self.gpus.known().is_some() { listed.len() } else { gpus.len() };
        gpus.extend(listed.iter().filter_map(|gpu| gpu.function.get()));

        let (nics, disks) = (self.nics.items(), self.disks.items());
        // A multipath namespace is listed under each of its controllers.
        let namespaces: BTreeSet<&String> = disks.iter().map(|disk| &disk.name).collect();
        if gpu_count + nics.len() + namespaces.len() > MAX_DEVICES {
            return Err(format!("it has more than the limit of {MAX_DEVICES} devices"));
        }
        let mut numbers = BTreeSet::new();
        if let Some(twice) = nics.iter().filter_map(|nic| nic.number).find(|&n| !numbers.insert(n))
        {
            return Err(format!("two NICs have the number {twice}"));
        }
        for id in nics.iter().map(|nic| nic.function).chain(disks.iter().map(|disk| disk.function))
        {
            if !self.pci.contains_key(&id) {
                return Err(format!("a NIC or disk is on {id}, which is not listed"));
            }
        }

        if self.selected.as_ref().is_some_and(Vec::is_empty) {
            return Err("its check selects no GPU".into());
        }
        let mut checked = BTreeSet::from_iter(self.selected.iter().flatten().copied());
        for record in &self.results {
            checked.insert(record.from);
            if let Memory::Gpu(owner) = record.to {
                checked.insert(owner);
            }
        }
        let is_other = |id: &FunctionId| {
            !gpus.contains(id) && !self.pci.get(id).is_some_and(Function::is_unidentified)
        };
        match checked.into_iter().find(is_other) {
            Some(id) => Err(format!("its check names {id}, which is not one of its GPUs")),
            None => Ok(()),
        }
    }
}
