//! Which CPUs and NUMA nodes are near a device.

use super::Topology;
use crate::snapshot::{Device, IdSet, Snapshot};

/// What is near a device, cut down to the cgroup's cpuset.
#[derive(Clone, Debug)]
pub(crate) struct Affinity {
    pub(crate) cpus: IdSet,
    /// The nodes of those CPUs.
    pub(crate) cpu_nodes: IdSet,
    /// The nodes of its host bridge's CPUs, even of those outside the cpuset.
    pub(crate) memory_nodes: IdSet,
}

impl Topology<'_> {
    /// There is none for a device that sysfs lacks.
    pub(crate) fn affinity(&self, device: &Device) -> Option<Affinity> {
        let snapshot = self.snapshot;
        let host = &snapshot.host;
        let local = snapshot.cpus_of(snapshot.root_bus(device.bus_id?)?);
        let cpus = host.cpuset_cpus.known().map_or(local.clone(), |set| local.intersection(set));

        let gpus = snapshot.nvml.known().into_iter().flat_map(|nvml| &nvml.gpus);
        let gpu_memory: IdSet = gpus.filter_map(|gpu| gpu.numa_node.get()).collect();
        let usable = |nodes: IdSet| -> IdSet {
            let nodes = nodes.without(&gpu_memory);
            host.cpuset_nodes.known().map_or(nodes.clone(), |set| nodes.intersection(set))
        };
        let memory_nodes = if local == host.cpus && !snapshot.numa.is_empty() {
            snapshot.numa.keys().copied().collect()
        } else {
            nodes_near(snapshot, &local)
        };
        let cpu_nodes = usable(nodes_near(snapshot, &cpus));
        Some(Affinity { cpus, cpu_nodes, memory_nodes: usable(memory_nodes) })
    }
}

/// The nodes of some CPUs, and each CPU-less node that is strictly nearest to one of those.
fn nodes_near(snapshot: &Snapshot, cpus: &IdSet) -> IdSet {
    if snapshot.numa.is_empty() {
        return (!cpus.is_empty()).then_some(0).into_iter().collect();
    }
    let own = snapshot.cpu_nodes().filter(|(_, own)| !own.intersection(cpus).is_empty());
    let own: IdSet = own.map(|(id, _)| id).collect();
    let attached =
        snapshot.numa.keys().filter(|&&id| home(snapshot, id).is_some_and(|h| own.contains(h)));
    own.union(&attached.copied().collect())
}

/// The CPU node to which a CPU-less node belongs, such as the memory of a Grace GPU or a CXL card.
fn home(snapshot: &Snapshot, id: u32) -> Option<u32> {
    let node = &snapshot.numa[&id];
    node.cpus.known().filter(|cpus| cpus.is_empty())?;
    let others =
        snapshot.numa.iter().zip(node.distances.known()?).filter(|((other, _), _)| **other != id);
    let farthest = others.clone().map(|(_, &distance)| distance).max()?;
    let with_cpus =
        others.filter(|((_, other), _)| other.cpus.known().is_some_and(|c| !c.is_empty()));
    let mut by_distance: Vec<(u32, u32)> =
        with_cpus.map(|((&id, _), &distance)| (distance, id)).collect();
    by_distance.sort_unstable();
    let &(distance, nearest) = by_distance.first()?;
    (distance < by_distance.get(1).map_or(farthest, |second| second.0)).then_some(nearest)
}
