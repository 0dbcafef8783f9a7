//! How NCCL carries the data of each pair of GPUs, in a job that runs on this machine alone.

use std::collections::{BTreeMap, BTreeSet};

use super::communicator::Communicator;
use super::machine::Machine;
use super::{PathType, PathTypes, Settings, nics, rates};
use crate::snapshot::{FunctionId, P2pStatus, Variable};
use crate::topology::{Device, Topology};

/// One GPU's way to another.
#[derive(Clone, Debug)]
pub(crate) struct Pair<'a> {
    pub(crate) from: &'a Device,
    pub(crate) to: &'a Device,
    /// There is none if a GPU did not tell its links or its address.
    pub(crate) path: Option<PathTypes>,
    /// The GPU in the middle of an `NVB` path.
    pub(crate) relay: Option<&'a Device>,
    pub(crate) transport: Transport,
    pub(crate) reason: Reason,
    /// Whether NCCL may take the network instead, since each of the two GPUs has a NIC that is, or
    /// may be, faster than their own path. Its releases differ in when they do.
    pub(crate) may_use_network: bool,
}

/// What carries a pair's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Transport {
    Peer,
    Host,
    Network,
    /// Nothing: NCCL refuses to start.
    Stops,
    Unknown,
}

/// What decided a pair's transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reason {
    WithinLevel,
    BeyondLevel,
    /// Its own path is beyond the level, but NCCL takes it for `PHB`: see `Machine::shortcut`.
    TakenForPhb,
    NvmlRefuses(P2pStatus),
    CudaRefuses,
    /// NICs that are faster than the GPUs' own paths have cut the job into islands.
    OtherIsland,
    /// It has no peer access, and `NCCL_SHM_DISABLE` rules out host memory.
    HostMemoryDisabled,
    PathUnknown,
    /// The default level depends on who made the CPU.
    VendorUnknown,
}

/// How many ordered pairs there are, and what becomes of them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Totals {
    pub(crate) pairs: usize,
    pub(crate) transports: BTreeMap<Transport, usize>,
    pub(crate) may_use_network: usize,
    /// If not, the paths are those of PCIe.
    pub(crate) knows_nvlink: bool,
}

/// The farthest path on which NCCL uses peer access.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Level {
    pub(crate) types: PathTypes,
    /// None for the default.
    pub(crate) set_by: Option<Variable>,
}

impl Level {
    /// The default is `PXB`, but two GPUs by themselves on an AMD CPU may use any path.
    pub(super) fn new(topology: &Topology<'_>, gpus: usize, settings: &Settings) -> Self {
        if let Some((level, variable)) = settings.p2p_level() {
            return Self { types: level.into(), set_by: Some(variable) };
        }
        let types = match rates::is_amd(&topology.host().cpu) {
            Some(true) if gpus <= 2 => PathType::Sys.into(),
            None if gpus <= 2 => PathTypes { closest: PathType::Pxb, farthest: PathType::Sys },
            _ => PathType::Pxb.into(),
        };
        Self { types, set_by: None }
    }
}

/// Every ordered pair of the GPUs.
///
/// NCCL first weighs each pair's path against the NICs. Where that cuts the GPUs into islands, each
/// island counts as a machine of its own.
pub(super) fn predict<'a>(
    machine: &Machine<'a>,
    gpus: &[&'a Device],
    settings: &Settings,
) -> Vec<Pair<'a>> {
    let rivals = nics::rivals(machine, gpus, settings);
    let pairs_of =
        |gpus: &[&'a Device]| Communicator::new(machine, gpus, settings, &rivals).pairs();
    let mut pairs = pairs_of(gpus);
    if rivals.values().any(Option::is_none) {
        return pairs;
    }
    let islands = islands(gpus, &pairs);
    if islands.len() == 1 {
        return pairs;
    }
    let within = islands.iter().flat_map(|island| pairs_of(island));
    let mut within: BTreeMap<_, Pair<'a>> = within.map(|pair| (pair.ids(), pair)).collect();
    for pair in &mut pairs {
        match (within.remove(&pair.ids()), pair.transport) {
            (_, Transport::Stops) | (None, Transport::Network | Transport::Unknown) => {}
            (Some(again), _) => *pair = again,
            (None, _) => {
                (pair.transport, pair.reason) = (Transport::Host, Reason::OtherIsland);
                pair.may_use_network = true;
            }
        }
    }
    pairs
}

/// Each GPU joins the first island in which it can reach an earlier GPU without the network.
fn islands<'a>(gpus: &[&'a Device], pairs: &[Pair<'a>]) -> Vec<Vec<&'a Device>> {
    let is_cut = |pair: &&Pair<'_>| pair.transport == Transport::Network || pair.may_use_network;
    let cut: BTreeSet<_> = pairs.iter().filter(is_cut).map(Pair::ids).collect();
    let mut islands: Vec<Vec<&Device>> = Vec::new();
    for &gpu in gpus {
        let reaches = |island: &&mut Vec<&Device>| -> bool {
            island.iter().any(|earlier| !cut.contains(&(gpu.id, earlier.id)))
        };
        match islands.iter_mut().find(reaches) {
            Some(island) => island.push(gpu),
            None => islands.push(vec![gpu]),
        }
    }
    islands
}

impl Pair<'_> {
    /// Whether one of the two GPUs touches the other's memory. On an `NVB` path both touch the
    /// relay's instead.
    pub(crate) fn is_direct(&self) -> bool {
        self.transport == Transport::Peer && self.relay.is_none()
    }

    pub(crate) fn may_be_direct(&self) -> bool {
        self.is_direct() || self.transport == Transport::Unknown
    }

    pub(super) fn uses_nvlink(&self) -> bool {
        self.transport == Transport::Peer && self.path == Some(PathType::Nvl.into())
    }

    pub(crate) fn ids(&self) -> (FunctionId, FunctionId) {
        (self.from.id, self.to.id)
    }
}
