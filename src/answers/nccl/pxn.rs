//! PXN: a GPU may send through a NIC that is beside another GPU, to which it has NVLink.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::machine::{Machine, Path};
use super::nics::{best, direct};
use super::{Pair, PathType};
use crate::snapshot::FunctionId;
use crate::topology::Device;

#[derive(Default)]
pub(super) struct Relays<'a> {
    /// For each NIC by number, the one GPU that relays to it, with that GPU's path to it.
    owners: BTreeMap<usize, (&'a Device, Path)>,
    /// The rate of each pair that uses NVLink.
    nvlinked: BTreeMap<(FunctionId, FunctionId), f64>,
}

impl<'a> Relays<'a> {
    pub(super) fn new(
        machine: &Machine<'a>,
        gpus: &[&'a Device],
        nics: &[&'a Device],
        pairs: &[Pair<'_>],
    ) -> Self {
        let nics = nics.iter().copied().sorted_by_key(|nic| nic.id).collect_vec();
        let nearest_gpus = |nic: &Device| -> Vec<&'a Device> {
            best(gpus.iter().filter_map(|&gpu| Some((gpu, direct(machine, gpu, nic)?))).collect())
        };
        let hand = |gpu: &Device| -> Vec<usize> {
            let paths = nics.iter().filter_map(|&nic| Some((nic, direct(machine, gpu, nic)?)));
            let nearest = best(paths.collect());
            let sharers = nearest.first().map_or(1, |nic| nearest_gpus(nic).len().max(1));
            deal(gpu.number, nearest.len(), sharers).map(|place| nearest[place].number).collect()
        };
        let hands: BTreeMap<usize, Vec<usize>> =
            gpus.iter().map(|gpu| (gpu.number, hand(gpu))).collect();

        let mut relays = Self::default();
        for nic in &nics {
            let turn = |gpu: &Device| hands[&gpu.number].iter().position(|&own| own == nic.number);
            let holders = nearest_gpus(nic).into_iter().filter(|gpu| turn(gpu).is_some());
            if let Some(owner) = holders.min_by_key(|gpu| turn(gpu))
                && let Some(path) = direct(machine, owner, nic)
                && path.types.farthest <= PathType::Pxb
            {
                relays.owners.insert(nic.number, (owner, path));
            }
        }
        for pair in pairs.iter().filter(|pair| pair.uses_nvlink()) {
            let path = machine.between_gpus(pair.from, pair.to);
            relays.nvlinked.extend(path.map(|path| (pair.ids(), path.rate)));
        }
        relays
    }

    /// The relay's path to the NIC, if it is faster than the GPU's `own` or keeps it off the CPU.
    pub(super) fn path(
        &self,
        gpu: &Device,
        nic: &Device,
        own: Path,
        level: PathType,
    ) -> Option<Path> {
        let (owner, path) = self.owners.get(&nic.number)?;
        let nvlink = self.nvlinked.get(&(owner.id, gpu.id))?;
        let is_better = path.rate > own.rate || own.types.closest > PathType::Pxn;
        let relayed = Path { rate: path.rate.min(*nvlink), ..*path };
        (is_better && path.types.farthest <= level).then_some(relayed)
    }
}

/// Which of its `nics` nearest NICs a GPU gets, where `sharers` GPUs have them in common. It gets a
/// run of them, which starts at its number, with the bits reversed if `nics` is a power of two.
fn deal(gpu: usize, nics: usize, sharers: usize) -> impl Iterator<Item = usize> {
    let start = if nics > 1 && nics.is_power_of_two() {
        gpu.reverse_bits() >> (usize::BITS - nics.ilog2())
    } else {
        gpu
    };
    (start..).take(nics.div_ceil(sharers)).map(move |place| place % nics)
}
