//! Compares the topology file that NCCL will use with the machine.

use itertools::Itertools;

use super::PathTypes;
use super::job::Unread;
use super::machine::Machine;
use super::place::Place;
use crate::snapshot::{Fact, FunctionId};
use crate::topology::{Device, Topology};

/// A topology file, with its differences from the machine or the reason why it was not read.
#[derive(Debug)]
pub(crate) struct FileCheck<'a> {
    pub(crate) path: &'a str,
    pub(crate) outcome: Result<Vec<FileDifference<'a>>, Unread>,
}

/// A way in which the file and the machine differ.
#[derive(Debug)]
pub(crate) enum FileDifference<'a> {
    /// The file lacks these, so NCCL places them by sysfs.
    UnlistedGpus(Vec<&'a Device>),
    UnlistedNics(Vec<&'a Device>),
    /// The machine has no GPU or NIC at these addresses, so NCCL drops them.
    Absent(Vec<FunctionId>),
    /// The file and sysfs disagree about the NUMA nodes of these.
    Nodes(Vec<&'a Device>),
    /// The file and NVML disagree about the number of NVLinks of these, and NCCL believes the file.
    NvLinks(Vec<&'a Device>),
    /// The file changes the path type of `count` pairs. The other fields describe the first of
    /// them.
    Paths {
        count: usize,
        ends: [&'a Device; 2],
        file: PathTypes,
        machine: PathTypes,
    },
}

impl FileDifference<'_> {
    /// Whether the difference shows that the file is wrong for the machine. In a virtual machine,
    /// moved devices are no fault: its PCIe tree is artificial, and such files exist to correct
    /// that. A file may also leave out the NICs that jobs do not use.
    pub(crate) fn is_fault(&self, topology: &Topology<'_>) -> bool {
        let is_bare_metal = topology.snapshot.host.virtual_machine == Fact::Known(false);
        matches!(self, Self::UnlistedGpus(_) | Self::NvLinks(_))
            || self.moves_devices() && is_bare_metal
    }

    pub(crate) fn moves_devices(&self) -> bool {
        matches!(self, Self::Nodes(_) | Self::Paths { .. })
    }
}

pub(super) fn differences<'a>(
    topology: &'a Topology<'a>,
    gpus: &[&'a Device],
    file: &Topology<'_>,
) -> Vec<FileDifference<'a>> {
    let has_address = |device: &&Device| device.bus_id().is_some();
    let is_listed = |device: &&Device| file.is_placed(device);
    let (listed, unlisted_gpus): (Vec<_>, Vec<_>) =
        gpus.iter().copied().filter(has_address).partition(is_listed);
    let (nics, mut unlisted_nics): (Vec<_>, Vec<_>) =
        topology.nics().filter(has_address).partition(is_listed);
    // NCCL looks up every function of a card under the address of the card's first function.
    unlisted_nics.retain(|nic| Place::of(file, nic).is_none());

    let in_file = file.devices().iter().map(|device| device.id).unique();
    let absent = in_file.filter(|&id| topology.function(id).is_none()).collect_vec();

    let node = |topology: &Topology<'_>, device: &Device| Place::of(topology, device)?.node.get();
    let mut moved = [listed.clone(), nics.clone()].concat();
    moved.retain(|device| differ(node(file, device), node(topology, device)));

    let mut relinked = listed.clone();
    relinked.retain(|gpu| {
        // NCCL asks NVML about a GPU for which the file gives no links.
        let claimed = file.nvlinks_up(gpu).filter(|&links| links > 0);
        differ(claimed, topology.nvlinks_up(gpu))
    });

    let found = [
        (!unlisted_gpus.is_empty()).then_some(FileDifference::UnlistedGpus(unlisted_gpus)),
        (!relinked.is_empty()).then_some(FileDifference::NvLinks(relinked)),
        (!moved.is_empty()).then_some(FileDifference::Nodes(moved)),
        paths(topology, file, &listed, &nics),
        (!absent.is_empty()).then_some(FileDifference::Absent(absent)),
        (!unlisted_nics.is_empty()).then_some(FileDifference::UnlistedNics(unlisted_nics)),
    ];
    found.into_iter().flatten().collect()
}

fn differ(a: Option<u32>, b: Option<u32>) -> bool {
    a.zip(b).is_some_and(|(a, b)| a != b)
}

/// Compares the PCIe paths from the listed GPUs with the file and without it.
fn paths<'a>(
    topology: &'a Topology<'a>,
    file: &Topology<'_>,
    gpus: &[&'a Device],
    nics: &[&'a Device],
) -> Option<FileDifference<'a>> {
    let (with_file, without) = (Machine::new(topology, Some(file)), Machine::new(topology, None));
    let to_nics = gpus.iter().cartesian_product(nics).map(|(&gpu, &nic)| [gpu, nic]);
    let pairs = gpus.iter().copied().array_combinations().chain(to_nics);
    let mut changed = pairs.filter_map(|ends @ [a, b]| {
        let (file, machine) = (with_file.over_pcie(a, b)?.types, without.over_pcie(a, b)?.types);
        let may_agree = file.closest <= machine.farthest && machine.closest <= file.farthest;
        (!may_agree).then_some((ends, file, machine))
    });
    let (ends, file, machine) = changed.next()?;
    Some(FileDifference::Paths { count: 1 + changed.count(), ends, file, machine })
}
