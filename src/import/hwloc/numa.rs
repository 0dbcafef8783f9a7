//! hwloc's NUMA nodes, and the CPUs near an object.

use std::collections::BTreeMap;
use std::mem;

use itertools::Itertools;
use roxmltree::Node;

use super::{distances, info};
use crate::import::{build, xml};
use crate::snapshot::{Fact, FunctionId, IdSet, MAX_NODES, NumaNode, Snapshot};

/// The CPUs of the nearest object that has any: a NUMA node in format 1, later a package or a
/// group.
pub(super) fn cpus_near(object: Node<'_, '_>) -> Option<IdSet> {
    build::cpu_mask(object.ancestors().find_map(|object| object.attribute("cpuset"))?)
}

/// The NUMA node of the nearest object that has a node set, if the set has exactly one. It may be a
/// node that lstopo was not allowed to use.
pub(super) fn only_node_near(object: Node<'_, '_>) -> Option<u32> {
    let nodes = object.ancestors().find_map(|object| object.attribute("complete_nodeset"))?;
    build::cpu_mask(nodes)?.iter().exactly_one().ok()
}

/// Whether lstopo ran inside a cpuset that has no CPU near some of the devices. lstopo lists only
/// the CPUs that it may use, so the CPU lists then do not show where a device is.
pub(super) fn is_confined(root: Node<'_, '_>) -> bool {
    let mut bridges =
        root.descendants().filter(|object| object.attribute("bridge_type") == Some("0-1"));
    bridges.any(|bridge| cpus_near(bridge).is_some_and(|cpus| cpus.is_empty()))
}

/// For a file written inside a cpuset: treats the listed CPUs as that cpuset, and empty CPU lists
/// as unknown.
pub(super) fn confine(snapshot: &mut Snapshot) {
    snapshot.host.cpuset_cpus = mem::take(&mut snapshot.host.cpus);
    let nodes = snapshot.numa.known_mut().into_iter().flatten().map(|(_, node)| &mut node.cpus);
    let bridges = snapshot.host_bridges.values_mut().map(|bridge| &mut bridge.cpus);
    for cpus in nodes.chain(bridges) {
        if cpus.known().is_some_and(IdSet::is_empty) {
            *cpus = Fact::NotCollected;
        }
    }
}

/// The one node that has all the CPUs near an object.
pub(super) fn node_near(object: Node<'_, '_>, snapshot: &Snapshot) -> Option<u32> {
    let near = cpus_near(object).filter(|cpus| !cpus.is_empty())?;
    let has_them =
        |node: &NumaNode| node.cpus.known().is_some_and(|own| near.without(own).is_empty());
    snapshot.numa.known()?.iter().find(|(_, node)| has_them(node)).map(|(&id, _)| id)
}

/// The NUMA nodes. From format 2 on, a node without CPUs repeats its parent's CPUs, so each CPU is
/// assigned to the first node that lists it.
pub(super) fn nodes(root: Node<'_, '_>) -> Fact<BTreeMap<u32, NumaNode>> {
    let (mut nodes, mut taken) = (BTreeMap::new(), IdSet::default());
    for (id, object) in objects(root).take(MAX_NODES + 1).sorted_by_key(|&(id, _)| id) {
        let cpus = cpus_near(object).map(|cpus| cpus.without(&taken));
        taken = taken.union(cpus.as_ref().unwrap_or(&taken));
        nodes.insert(id, NumaNode { cpus: Fact::if_stated(cpus), distances: Fact::NotCollected });
    }
    if let Some((keys, values)) = distances(root, "NUMALatency")
        && let Ok(ids) = keys.iter().map(|key| key.parse()).collect::<Result<Vec<u32>, _>>()
        && ids.iter().sorted().eq(nodes.keys())
    {
        for (id, row) in ids.iter().zip(values.chunks(ids.len())) {
            let by_id = ids.iter().zip(row).sorted().map(|(_, &distance)| distance).collect();
            nodes.entry(*id).and_modify(|node| node.distances = Fact::Known(by_id));
        }
    }
    if nodes.is_empty() { Fact::Absent } else { Fact::Known(nodes) }
}

/// The nodes that are a GPU's own memory.
pub(super) fn gpu_memory(root: Node<'_, '_>) -> impl Iterator<Item = (FunctionId, u32)> {
    objects(root).filter_map(|(id, object)| Some((info(object, "PCIBusID")?.parse().ok()?, id)))
}

fn objects<'a, 'i>(root: Node<'a, 'i>) -> impl Iterator<Item = (u32, Node<'a, 'i>)> {
    let is_node = |object: &Node<'_, '_>| {
        object.has_tag_name("object") && object.attribute("type") == Some("NUMANode")
    };
    root.descendants()
        .filter(is_node)
        .filter_map(|node| Some((xml::number(node, "os_index")?, node)))
}
