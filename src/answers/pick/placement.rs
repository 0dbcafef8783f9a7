//! The CPUs, NUMA nodes and NICs that go with a GPU.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::answers::Unknown;
use crate::snapshot::{FunctionId, IdSet, Labels};
use crate::topology::{Device, Topology};
use crate::util::words;

/// A GPU, and what a process that uses it should use too.
pub(crate) struct Placement<'a> {
    pub(crate) gpu: &'a Device,
    pub(crate) cpus: IdSet,
    pub(crate) numa_nodes: IdSet,
    /// The nearest NICs, without those that are down unless all are. If labels are uncertain, it
    /// has every NIC that may be nearest.
    pub(crate) nics: Vec<&'a Device>,
}

impl<'a> Placement<'a> {
    /// If the cpuset has no CPU or NUMA node near a GPU, the GPU gets all those that the cpuset
    /// allows.
    pub(super) fn of_each(topology: &'a Topology<'_>, gpus: &[&'a Device]) -> Vec<Self> {
        let host = &topology.snapshot.host;
        let (down, up): (Vec<&Device>, Vec<&Device>) =
            topology.nics().partition(|nic| topology.is_down(nic));
        let nics = if up.is_empty() { down } else { up };
        let or_allowed = |near: Option<IdSet>, allowed: Option<&IdSet>| -> IdSet {
            near.filter(|near| !near.is_empty()).or(allowed.cloned()).unwrap_or_default()
        };
        let place = |gpu: &&'a Device| -> Self {
            let near = topology.affinity(gpu);
            Self {
                gpu,
                cpus: or_allowed(near.cpus, host.cpuset_cpus.known().or(host.cpus.known())),
                numa_nodes: or_allowed(near.memory_nodes, host.cpuset_nodes.known()),
                nics: nearest(topology, gpu, &nics),
            }
        };
        gpus.iter().map(place).collect()
    }
}

fn nearest<'a>(topology: &Topology<'_>, gpu: &Device, nics: &[&'a Device]) -> Vec<&'a Device> {
    let mut labelled: Vec<(&Device, Labels)> =
        nics.iter().filter_map(|&nic| Some((nic, topology.labels(gpu, nic)?))).collect();
    let surely = labelled.iter().map(|(_, labels)| labels.farthest).max();
    labelled.retain(|(_, labels)| Some(labels.closest) >= surely);
    labelled.into_iter().map(|(nic, _)| nic).collect()
}

pub(super) fn unknowns(topology: &Topology<'_>, placements: &[Placement<'_>]) -> Vec<Unknown> {
    let is_open = |place: &&Placement<'_>| -> bool {
        place.nics.len() > 1
            && place.nics.iter().any(|nic| topology.label(place.gpu, nic).is_none())
    };
    let open = placements.iter().filter(is_open).map(|place| place.gpu.number).collect_vec();
    let mut unknowns = Vec::new();
    if !open.is_empty() {
        let text = format!(
            "the input does not show which NICs are nearest to {}, so every NIC that may be \
             nearest is included",
            words::gpus(open)
        );
        unknowns.push(Unknown::limit("nics", text));
    }
    unknowns
}

/// Assigns each GPU one of its nearest NICs, so that the busiest NIC has as few GPUs as possible.
///
/// The GPUs with the fewest NICs choose first. That is enough, because in a tree two GPUs' sets of
/// nearest NICs are either disjoint, or one contains the other. The ports of a card share its PCIe
/// link, so among equally used NICs a GPU takes the one on the least used card.
pub(super) fn share_out_nics(placements: &mut [Placement<'_>]) {
    let card = |nic: &Device| nic.id.address().map(|at| (at.bus, at.device)).ok_or(nic.id);
    let mut by_nic: BTreeMap<usize, usize> = BTreeMap::new();
    let mut by_card: BTreeMap<Result<_, FunctionId>, usize> = BTreeMap::new();
    for place in placements.iter_mut().sorted_by_key(|place| place.nics.len()) {
        let load = |nic: &&Device| (by_nic.get(&nic.number), by_card.get(&card(nic)));
        let Some(nic) = place.nics.iter().copied().min_by_key(load) else { continue };
        *by_nic.entry(nic.number).or_default() += 1;
        *by_card.entry(card(nic)).or_default() += 1;
        place.nics = vec![nic];
    }
}
