//! NUMA nodes: which one a host bridge belongs to, and which CPUs and nodes are near a device.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Device, Topology};
use crate::snapshot::{Fact, HostBridge, IdSet, NumaNode, Snapshot, UNNUMBERED_NODES};

pub(super) enum Locality {
    Node(u32),
    /// The host bridge's CPUs are in several nodes.
    Several,
    Unknown,
}

/// The machine's CPUs and NUMA nodes.
#[derive(Debug)]
pub(super) struct Numa<'a> {
    layout: Layout<'a>,
    /// Every CPU that is online.
    pub(super) online: Option<IdSet>,
}

#[derive(Debug)]
enum Layout<'a> {
    Nodes(&'a BTreeMap<u32, NumaNode>),
    /// A kernel without NUMA, which counts as node 0.
    Uniform,
    Unknown,
}

impl<'a> Numa<'a> {
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        let layout = match &snapshot.numa {
            Fact::Known(nodes) if !nodes.is_empty() => Layout::Nodes(nodes),
            Fact::Known(_) | Fact::Absent if !shows_several_nodes(snapshot) => Layout::Uniform,
            _ => Layout::Unknown,
        };
        let of_all_nodes = || match layout {
            Layout::Nodes(nodes) => nodes
                .values()
                .try_fold(IdSet::default(), |all, node| Some(all.union(node.cpus.known()?))),
            _ => None,
        };
        Self { online: snapshot.host.cpus.known().cloned().or_else(of_all_nodes), layout }
    }

    /// The NUMA nodes, or `None` if the kernel has no NUMA or the nodes are unknown.
    pub(super) fn nodes(&self) -> Option<&'a BTreeMap<u32, NumaNode>> {
        if let Layout::Nodes(nodes) = self.layout { Some(nodes) } else { None }
    }

    /// The nodes that are known to have CPUs, with those CPUs.
    pub(super) fn cpu_nodes(&self) -> impl Iterator<Item = (u32, &'a IdSet)> + use<'a> {
        let nodes = self.nodes().into_iter().flatten();
        let known = nodes.filter_map(|(&id, node)| Some((id, node.cpus.known()?)));
        known.filter(|(_, cpus)| !cpus.is_empty())
    }

    /// The node of a machine that has just one.
    pub(super) fn only_node(&self) -> Option<u32> {
        match self.layout {
            Layout::Nodes(nodes) => nodes.keys().copied().exactly_one().ok(),
            Layout::Uniform => Some(0),
            Layout::Unknown => None,
        }
    }

    pub(super) fn cpus_of(&self, node: u32) -> Option<&IdSet> {
        match self.layout {
            Layout::Nodes(nodes) => nodes.get(&node)?.cpus.known(),
            Layout::Uniform => self.online.as_ref(),
            Layout::Unknown => None,
        }
    }

    /// A host bridge's CPUs: all of the machine's, if it names none.
    pub(super) fn cpus_near(&self, bridge: &HostBridge) -> Option<IdSet> {
        let named = match (&bridge.cpus, &self.online) {
            (Fact::Known(cpus), Some(online)) => cpus.intersection(online),
            (Fact::Known(cpus), None) => cpus.clone(),
            (Fact::Absent, _) => IdSet::default(),
            _ => return self.cpus_of(bridge.numa_node.or(self.only_node())?).cloned(),
        };
        if named.is_empty() { self.online.clone() } else { Some(named) }
    }

    pub(super) fn locality(&self, bridge: &HostBridge) -> Locality {
        if let Some(node) = bridge.numa_node.or(self.only_node()) {
            return Locality::Node(node);
        }
        let Some(cpus) = self.cpus_near(bridge) else { return Locality::Unknown };
        match self.cpu_nodes().find(|(_, own)| !own.intersection(&cpus).is_empty()) {
            Some((id, own)) if cpus.without(own).is_empty() => Locality::Node(id),
            Some(_) => Locality::Several,
            None => Locality::Unknown,
        }
    }
}

/// Whether other facts contradict an empty list of NUMA nodes, as in a copy of sysfs that omits the
/// nodes.
fn shows_several_nodes(snapshot: &Snapshot) -> bool {
    let bridges = snapshot.host_bridges.values().filter_map(|bridge| bridge.cpus.known());
    let mut lists = bridges.filter(|cpus| !cpus.is_empty());
    let allowed = snapshot.host.cpuset_nodes.known();
    !lists.all_equal()
        || snapshot.pci.values().any(|function| function.numa_node.get() > Some(0))
        || allowed.is_some_and(|nodes| nodes.iter().any(|node| node > 0))
}

/// What is near a device, limited to the cgroup's cpuset. Each list may be unknown.
#[derive(Clone, Debug, Default)]
pub(crate) struct Affinity {
    pub(crate) cpus: Option<IdSet>,
    /// The nodes of its host bridge's CPUs, even of those outside the cpuset.
    pub(crate) memory_nodes: Option<IdSet>,
}

impl Topology<'_> {
    /// The CPUs near a device that this process's cgroup may use, if the snapshot records them.
    ///
    /// ```
    /// use gpu_topo::{Snapshot, Topology};
    ///
    /// let snapshot = Snapshot::example("nvswitch")?;
    /// let topology = Topology::new(&snapshot)?;
    /// let gpu = topology.device("GPU7")?;
    /// assert!(topology.nearby_cpus(gpu).unwrap().all(|cpu| cpu != 0));
    /// assert!(topology.nearby_nodes(gpu).unwrap().eq([1]));
    /// # Ok::<(), gpu_topo::Error>(())
    /// ```
    pub fn nearby_cpus(&self, device: &Device) -> Option<impl Iterator<Item = u32> + use<>> {
        self.affinity(device).cpus.map(IdSet::into_ids)
    }

    /// The NUMA nodes near a device that this process's cgroup may use. This is the NUMA Affinity
    /// of `nvidia-smi`, but never truncated.
    pub fn nearby_nodes(&self, device: &Device) -> Option<impl Iterator<Item = u32> + use<>> {
        self.affinity(device).memory_nodes.map(IdSet::into_ids)
    }

    pub(crate) fn affinity(&self, device: &Device) -> Affinity {
        if let Some(rows) = &self.snapshot.origin.inferred {
            let row = rows.get(&device.id).cloned().unwrap_or_default();
            let (cpus, memory_nodes) = (row.cpus.known().cloned(), row.numa_nodes.known().cloned());
            return Affinity { cpus, memory_nodes };
        }
        let host = &self.snapshot.host;
        let local = self.parts_above(device).find_map(|part| part.cpus.as_ref());
        let own_node = || Some(IdSet::from_iter([self.numa_node_of(device).get()?]));
        let Some(local) = local else {
            return Affinity { cpus: None, memory_nodes: own_node() };
        };
        let cpus = within(local, &host.cpuset_cpus);

        let memory_nodes = match self.numa.nodes() {
            Some(nodes) if Some(local) == self.numa.online.as_ref() => {
                Some(nodes.keys().copied().collect())
            }
            _ => self.nodes_near(local).or_else(own_node),
        };

        Affinity {
            memory_nodes: memory_nodes.and_then(|nodes| self.usable(nodes)),
            cpus: Some(cpus),
        }
    }

    /// The NUMA nodes of the CPUs near a device. Inside a cpuset, these can be fewer than the nodes
    /// of its memory affinity.
    pub(crate) fn nodes_of_nearby_cpus(&self, device: &Device) -> Option<IdSet> {
        match self.affinity(device) {
            _ if self.snapshot.origin.inferred.is_some() => None,
            Affinity { cpus: Some(cpus), .. } => self.usable(self.nodes_near(&cpus)?),
            Affinity { memory_nodes, .. } => memory_nodes,
        }
    }

    /// Keeps the nodes that are in the cpuset and are not a GPU's own memory. Returns `None` if the
    /// number of any node is unknown.
    fn usable(&self, nodes: IdSet) -> Option<IdSet> {
        let gpus = self.snapshot.gpus.items().iter();
        let gpu_memory: IdSet = gpus.filter_map(|gpu| gpu.numa_node.get()).collect();
        let are_numbered = nodes.iter().all(|node| node < UNNUMBERED_NODES);
        are_numbered.then(|| within(&nodes.without(&gpu_memory), &self.snapshot.host.cpuset_nodes))
    }

    /// The ids of the NUMA nodes that have CPUs.
    pub(crate) fn cpu_nodes(&self) -> impl Iterator<Item = u32> {
        self.numa.cpu_nodes().map(|(id, _)| id)
    }

    /// The NUMA nodes by id. There are none without NUMA, or where they are unknown.
    pub(crate) fn numa_nodes(&self) -> impl Iterator<Item = (&u32, &NumaNode)> {
        self.numa.nodes().into_iter().flatten()
    }

    /// The nodes of some CPUs, and each CPU-less node that is strictly nearest to one of those.
    fn nodes_near(&self, cpus: &IdSet) -> Option<IdSet> {
        if cpus.is_empty() {
            return Some(IdSet::default());
        }
        let Some(nodes) = self.numa.nodes() else {
            return Some(IdSet::from_iter([self.numa.only_node()?]));
        };
        let own = self.numa.cpu_nodes().filter(|(_, own)| !own.intersection(cpus).is_empty());
        let own: IdSet = own.map(|(id, _)| id).collect();
        if own.is_empty() {
            return None;
        }
        let attached =
            nodes.keys().filter(|&&id| owning_cpu_node(nodes, id).is_some_and(|h| own.contains(h)));
        Some(own.union(&attached.copied().collect()))
    }
}

fn within(set: &IdSet, allowed: &Fact<IdSet>) -> IdSet {
    allowed.known().map_or_else(|| set.clone(), |allowed| set.intersection(allowed))
}

/// The CPU node to which a CPU-less node belongs, such as the memory of a Grace GPU or a CXL card.
fn owning_cpu_node(nodes: &BTreeMap<u32, NumaNode>, id: u32) -> Option<u32> {
    if !nodes[&id].cpus.known()?.is_empty() {
        return None;
    }
    let (mut farthest, mut with_cpus) = (0, Vec::new());
    for ((&other, node), &distance) in nodes.iter().zip(nodes[&id].distances.known()?) {
        if other != id {
            farthest = farthest.max(distance);
        }
        if node.cpus.known().is_some_and(|cpus| !cpus.is_empty()) {
            with_cpus.push((distance, other));
        }
    }
    let mut by_distance = with_cpus.into_iter().sorted();
    let (distance, nearest) = by_distance.next()?;
    let next_distance = by_distance.next().map_or(farthest, |(distance, _)| distance);
    (distance < next_distance).then_some(nearest)
}
