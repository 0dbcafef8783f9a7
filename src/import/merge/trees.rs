//! Reconciles a coarse PCIe tree (NCCL's, or one inferred from a matrix) with a more exact one.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::source;
use crate::import::parts;
use crate::snapshot::{Fact, FunctionId, Label, Labels, Snapshot, Source};
use crate::topology::{Device, Node, Topology};
use crate::util::words;

pub(super) fn has_coarse_tree(part: &Snapshot) -> bool {
    matches!(source(part), Source::Nccl | Source::SmiMatrix)
}

pub(super) fn has_tree(machine: &Snapshot) -> bool {
    machine.pci.values().any(|function| function.is_gpu() && function.parent.known().is_some())
}

/// How many PCIe labels a matrix does not show.
pub(super) fn open_pairs(part: &Snapshot) -> usize {
    part.origin.inferred.iter().flat_map(BTreeMap::values).map(|row| row.open.len()).sum()
}

/// Drops a coarse tree but keeps its devices. Their NUMA nodes are kept too, if the machine has
/// none for its GPUs.
pub(super) fn drop_tree(part: &mut Snapshot, machine: &mut Snapshot) {
    let wants_nodes = nodes(machine).is_empty();
    let nodes = nodes(part);
    if wants_nodes {
        copy_nodes(part, &nodes, machine);
    }
    let stays = |id: &FunctionId| id.address().is_some() || machine.pci.contains_key(id);
    part.pci.retain(|id, function| stays(id) && !function.is_bridge());
    for (id, function) in &mut part.pci {
        function.parent = Fact::NotCollected;
        function.numa_node = match nodes.get(id) {
            Some(&node) if wants_nodes => Fact::Known(node),
            _ => Fact::NotCollected,
        };
    }
    if let Some(nics) = part.nics.known_mut() {
        let unmatched = nics.extract_if(.., |nic| !stays(&nic.function)).count();
        if unmatched > 0 {
            machine.warnings.push(format!(
                "left out {} of the matrix that no other source names; to see all rows, give topo \
                 only the matrix",
                words::count(unmatched, "NIC")
            ));
        }
    }
    // A list with one NUMA node would wrongly imply that the rest of the machine is in that node
    // too.
    if !wants_nodes || part.numa.known().is_some_and(|nodes| nodes.len() == 1) {
        part.numa = Fact::NotCollected;
    }
    part.host_bridges.clear();
    part.origin.inferred = None;
}

/// Gives the host bridge above each GPU the node that the GPU has in a coarse tree, with its CPUs.
fn copy_nodes(coarse: &Snapshot, nodes: &BTreeMap<FunctionId, u32>, machine: &mut Snapshot) {
    for (&gpu, id) in nodes {
        if let Some(node) = coarse.numa.known().and_then(|numa| numa.get(id))
            && let Some(host) = parts::host_of(machine, gpu)
            && let Some(bridge) = machine.host_bridges.get_mut(&host)
            && bridge.cpus.is_not_collected()
        {
            bridge.cpus = node.cpus.clone();
            bridge.numa_node.get_or_insert(*id);
        }
    }
}

/// The NUMA node of each GPU that has one.
fn nodes(snapshot: &Snapshot) -> BTreeMap<FunctionId, u32> {
    if snapshot.validate().is_err() {
        return BTreeMap::new();
    }
    let topology = Topology::of_any(snapshot);
    let node = |gpu: &Device| {
        topology.parts_above(gpu).find_map(|part| match part.node {
            Node::Numa(node) => Some((gpu.id, node)),
            _ => None,
        })
    };
    topology.gpus().iter().filter_map(node).collect()
}

/// Returns a doubt if two complete trees have GPUs at different addresses.
pub(super) fn other_gpus(part: &Snapshot, machine: &Snapshot) -> Option<String> {
    let placed = |snapshot: &Snapshot| {
        let gpus =
            snapshot.pci.iter().filter(|(_, gpu)| gpu.is_gpu() && gpu.parent.known().is_some());
        gpus.map(|(&id, _)| id).collect_vec()
    };
    let are_whole = has_tree(part) && has_tree(machine) && !has_coarse_tree(machine);
    (are_whole && placed(part) != placed(machine)).then(|| {
        let (ours, theirs) = (source(machine).to_string(), source(part).to_string());
        format!(
            "the sources contradict each other: {ours} and {theirs} have GPUs at different \
            addresses"
        )
    })
}

/// Returns a doubt if a part contradicts the machine's labels.
pub(super) fn contradiction(part: &Snapshot, machine: &Snapshot) -> Option<String> {
    let (theirs, ours) = (Topology::of_any(part), Topology::of_any(machine));
    let same = |device: &Device| {
        ours.devices().iter().find(|own| (own.id, own.kind) == (device.id, device.kind))
    };
    let shared =
        theirs.devices().iter().filter_map(|device| Some((device, same(device)?))).collect_vec();

    let mut disputed = Vec::new();
    for [&(a, own_a), &(b, own_b)] in shared.iter().array_combinations() {
        let views = [
            nvlinks(&theirs, a, b).zip(nvlinks(&ours, own_a, own_b)),
            theirs.pcie_labels(a, b).zip(ours.pcie_labels(own_a, own_b)),
        ];
        let exclusive =
            |(x, y): &(Labels, Labels)| x.closest < y.farthest || y.closest < x.farthest;
        disputed
            .extend(views.into_iter().flatten().find(exclusive).map(|both| (own_a, own_b, both)));
    }
    let &(a, b, (in_part, shown)) = disputed.first()?;
    let others = match disputed.len() - 1 {
        0 => String::new(),
        more => format!(", and differs on {}", words::count(more, "more pair")),
    };
    Some(format!(
        "the sources contradict each other: {} has {in_part} for {a} to {b}{others}; topo shows \
         {shown}, from {}",
        source(part),
        source(machine)
    ))
}

/// A pair's `NV#`, which is `NV0` where it is known to have no NVLink.
fn nvlinks(topology: &Topology<'_>, a: &Device, b: &Device) -> Option<Labels> {
    let knows_links = |gpu: &Device| topology.gpu(gpu).is_some_and(|gpu| gpu.nvlinks.is_settled());
    if !knows_links(a) || !knows_links(b) || topology.may_be_linked(a, b) {
        return None;
    }
    Some(Label::NvLink(topology.nvlink_route(a, b).map_or(0, |route| route.links())).into())
}
