//! Which NICs each GPU prefers in a job on several machines, and whether they can use GPUDirect
//! RDMA.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::machine::{Machine, Path, port_rate, to_nic, usable_nics};
use super::{Connection, PathType, PathTypes, Settings, Transport};
use crate::snapshot::{FunctionId, Variable};
use crate::topology::{Device, RdmaSupport};

/// The best NICs for a GPU. NCCL gives it one or more of them.
#[derive(Clone, Debug)]
pub(crate) struct Preference<'a> {
    pub(crate) gpu: &'a Device,
    pub(crate) nics: Vec<&'a Device>,
    /// It has several types if the source does not show which of these NICs are the nearest.
    pub(crate) path: PathTypes,
    /// Whether the path is within the level for GPUDirect RDMA.
    pub(crate) in_reach: Option<bool>,
}

/// For each GPU that has a path to a NIC: the NICs with the highest rate and, among those, the
/// closest.
pub(super) fn preferences<'a>(
    machine: &Machine<'a>,
    gpus: &[&'a Device],
    pairs: &[Connection<'a>],
    settings: &Settings,
) -> Vec<Preference<'a>> {
    let nics = usable_nics(machine.topology, settings);
    let level = settings.gdr_level();
    let is_supported = RdmaSupport::of(machine.topology) != RdmaSupport::Missing;
    let mut relays = Relays::default();
    if is_supported && !settings.is_on(Variable::PxnDisable) {
        relays = Relays::new(machine, gpus, &nics, pairs);
    }
    let route = |gpu: &Device, nic: &'a Device| -> Option<(NicRoute<'a>, Path)> {
        let own = to_nic(machine, gpu, nic)?;
        let (path, near_end) = match relays.path(gpu, nic, own, level) {
            Some(far) => (Path { types: PathType::Pxn.into(), ..far }, far.types),
            None => (own, own.types),
        };
        let in_reach = near_end.within(level.into());
        // Without GPUDirect RDMA even the NIC beside a GPU is reached through host memory.
        let is_direct = is_supported && in_reach != Some(false);
        let mut taken = if is_direct { path } else { machine.through_host(gpu, nic)? };
        taken.rate = taken.rate.min(port_rate(machine.topology, nic).unwrap_or(f64::INFINITY));
        Some((NicRoute { nic, types: path.types, in_reach }, taken))
    };
    let preference = |gpu: &&'a Device| -> Option<Preference<'a>> {
        let routes = best(nics.iter().filter_map(|nic| route(gpu, nic)).collect());
        let closest = routes.iter().map(|route| route.types.closest).min()?;
        let nearest = routes.iter().min_by_key(|route| route.types)?;
        let path = PathTypes { closest, farthest: nearest.types.farthest };
        let nics = routes.iter().map(|route| route.nic).collect();
        Some(Preference { gpu, nics, path, in_reach: nearest.in_reach })
    };
    gpus.iter().filter_map(preference).collect()
}

/// A GPU's route to one NIC.
struct NicRoute<'a> {
    nic: &'a Device,
    types: PathTypes,
    in_reach: Option<bool>,
}

/// Keeps the items whose paths have the highest rate and, among those, all that may be the closest.
pub(super) fn best<T>(mut paths: Vec<(T, Path)>) -> Vec<T> {
    let fastest = paths.iter().map(|(_, path)| path.rate).fold(0.0, f64::max);
    paths.retain(|(_, path)| path.rate == fastest || path.types.certain().is_none());
    let surely = paths.iter().map(|(_, path)| path.types.farthest).min();
    paths.retain(|(_, path)| Some(path.types.closest) <= surely);
    paths.into_iter().map(|(item, _)| item).collect()
}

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
        pairs: &[Connection<'_>],
    ) -> Self {
        let nics = nics.iter().copied().sorted_by_key(|nic| nic.id).collect_vec();
        let nearest_gpus = |nic: &Device| -> Vec<&'a Device> {
            best(gpus.iter().filter_map(|&gpu| Some((gpu, to_nic(machine, gpu, nic)?))).collect())
        };
        let nics_of = |gpu: &Device| -> Vec<usize> {
            let paths = nics.iter().filter_map(|&nic| Some((nic, to_nic(machine, gpu, nic)?)));
            let nearest = best(paths.collect());
            let sharers = nearest.first().map_or(1, |nic| nearest_gpus(nic).len().max(1));
            share_of_nics(gpu.number, nearest.len(), sharers)
                .map(|place| nearest[place].number)
                .collect()
        };
        let nics_by_gpu: BTreeMap<usize, Vec<usize>> =
            gpus.iter().map(|gpu| (gpu.number, nics_of(gpu))).collect();

        let mut relays = Self::default();
        for nic in &nics {
            let turn =
                |gpu: &Device| nics_by_gpu[&gpu.number].iter().position(|&own| own == nic.number);
            let holders = nearest_gpus(nic).into_iter().filter(|gpu| turn(gpu).is_some());
            if let Some(owner) = holders.min_by_key(|gpu| turn(gpu))
                && let Some(path) = to_nic(machine, owner, nic)
                && path.types.farthest <= PathType::Pxb
            {
                relays.owners.insert(nic.number, (owner, path));
            }
        }
        let uses_nvlink = |pair: &&Connection<'_>| {
            pair.transport == Transport::Peer && pair.path == Some(PathType::Nvl.into())
        };
        for pair in pairs.iter().filter(uses_nvlink) {
            let path = machine.between_gpus(pair.from, pair.to);
            relays.nvlinked.extend(path.map(|path| (pair.ids(), path.rate)));
        }
        relays
    }

    /// The relay's path to the NIC, if it is faster than the GPU's `own` path or avoids the CPU.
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

/// Which of its `nics` nearest NICs a GPU gets, where `sharers` GPUs have them in common. It gets
/// consecutive NICs, starting at its own number. The bits of that number are reversed if `nics` is
/// a power of two.
fn share_of_nics(gpu: usize, nics: usize, sharers: usize) -> impl Iterator<Item = usize> {
    let start = if nics > 1 && nics.is_power_of_two() {
        gpu.reverse_bits() >> (usize::BITS - nics.ilog2())
    } else {
        gpu
    };
    (start..).take(nics.div_ceil(sharers)).map(move |place| place % nics)
}
