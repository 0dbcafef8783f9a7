//! How NCCL carries the data of each pair of GPUs, in a job that runs on this machine alone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::machine::{Machine, NicRates, Path, nic_rates};
use super::settings::OnRefusal;
use super::{PathType, PathTypes, Settings, rates};
use crate::snapshot::{FunctionId, P2pStatus, Variable};
use crate::topology::{Device, Topology};

/// How NCCL sends data from one GPU to another.
#[derive(Clone, Debug)]
pub(crate) struct Connection<'a> {
    pub(crate) from: &'a Device,
    pub(crate) to: &'a Device,
    /// There is none if the links or the address of one of the GPUs are unknown.
    pub(crate) path: Option<PathTypes>,
    /// The GPU in the middle of an `NVB` path.
    pub(crate) relay: Option<&'a Device>,
    pub(crate) transport: Transport,
    pub(crate) reason: Reason,
    /// Whether NCCL may use the network instead, because each of the two GPUs has a NIC that is, or
    /// may be, faster than the path between them. NCCL's releases differ in when they do that.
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
    /// The pair's own path is beyond the level, but NCCL treats it as `PHB`: see
    /// `Machine::shortcut`.
    TakenForPhb,
    NvmlRefuses(P2pStatus),
    CudaRefuses,
    /// The GPUs are in different islands. NCCL splits a job into islands where the NICs are faster
    /// than the paths between the GPUs.
    OtherIsland,
    /// It has no peer access, and `NCCL_SHM_DISABLE` rules out host memory.
    HostMemoryDisabled,
    PathUnknown,
    /// The default level depends on who made the CPU.
    VendorUnknown,
}

/// The farthest path on which NCCL uses peer access.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Level {
    pub(crate) types: PathTypes,
    /// None for the default.
    pub(crate) set_by: Option<Variable>,
}

impl Level {
    /// The default is `PXB`, but on an AMD CPU a job with only two GPUs may use any path.
    pub(super) fn new(topology: &Topology<'_>, gpus: usize, settings: &Settings) -> Self {
        if let Some((level, variable)) = settings.p2p_level() {
            return Self { types: level.into(), set_by: Some(variable) };
        }
        let types = match rates::is_amd(&topology.snapshot.host.cpu) {
            Some(true) if gpus <= 2 => PathType::Sys.into(),
            None if gpus <= 2 => PathTypes { closest: PathType::Pxb, farthest: PathType::Sys },
            _ => PathType::Pxb.into(),
        };
        Self { types, set_by: None }
    }
}

/// Every ordered pair of the GPUs.
///
/// NCCL first compares each pair's path with the path through the NICs. If that splits the GPUs
/// into islands, each island counts as a separate machine.
pub(super) fn predict<'a>(
    machine: &Machine<'a>,
    gpus: &[&'a Device],
    settings: &Settings,
) -> Vec<Connection<'a>> {
    let nic_rates = nic_rates(machine, gpus, settings);
    let pairs_of =
        |gpus: &[&'a Device]| Communicator::new(machine, gpus, settings, &nic_rates).pairs();
    let mut pairs = pairs_of(gpus);
    if nic_rates.values().any(Option::is_none) {
        return pairs;
    }
    let islands = islands(gpus, &pairs);
    if islands.len() == 1 {
        return pairs;
    }
    let within = islands.iter().flat_map(|island| pairs_of(island));
    let mut within: BTreeMap<_, Connection<'a>> = within.map(|pair| (pair.ids(), pair)).collect();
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
fn islands<'a>(gpus: &[&'a Device], pairs: &[Connection<'a>]) -> Vec<Vec<&'a Device>> {
    let is_cut =
        |pair: &&Connection<'_>| pair.transport == Transport::Network || pair.may_use_network;
    let cut: BTreeSet<_> = pairs.iter().filter(is_cut).map(Connection::ids).collect();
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

impl Connection<'_> {
    /// Whether one of the two GPUs accesses the other's memory. On an `NVB` path both access the
    /// relay's memory instead.
    pub(crate) fn is_direct(&self) -> bool {
        self.transport == Transport::Peer && self.relay.is_none()
    }

    pub(crate) fn may_be_direct(&self) -> bool {
        self.is_direct() || self.transport == Transport::Unknown
    }

    pub(crate) fn ids(&self) -> (FunctionId, FunctionId) {
        (self.from.id, self.to.id)
    }
}

/// The GPUs of one NCCL communicator.
pub(super) struct Communicator<'c, 'a> {
    machine: &'c Machine<'a>,
    gpus: &'c [&'a Device],
    settings: &'c Settings,
    level: Level,
    nic_rates: &'c NicRates,
}

impl<'c, 'a> Communicator<'c, 'a> {
    pub(super) fn new(
        machine: &'c Machine<'a>,
        gpus: &'c [&'a Device],
        settings: &'c Settings,
        nic_rates: &'c NicRates,
    ) -> Self {
        let level = Level::new(machine.topology, gpus.len(), settings);
        Self { machine, gpus, settings, level, nic_rates }
    }

    pub(super) fn pairs(&self) -> Vec<Connection<'a>> {
        let mut pairs = Vec::new();
        for &from in self.gpus {
            let mut relays = self.machine.neighbours(from, self.gpus);
            if self.settings.is_on(Variable::NvbDisable) {
                relays.clear();
            }
            let others = self.gpus.iter().filter(|to| to.number != from.number);
            pairs.extend(others.map(|to| self.pair(from, to, &relays)));
        }
        pairs
    }

    /// `relays` are the GPUs to which `from` has NVLinks of its own.
    fn pair(&self, from: &'a Device, to: &'a Device, relays: &[&'a Device]) -> Connection<'a> {
        let (transport, reason) = (Transport::Unknown, Reason::PathUnknown);
        let mut pair = Connection {
            from,
            to,
            path: None,
            relay: None,
            transport,
            reason,
            may_use_network: false,
        };
        let Some(own) = self.machine.between_gpus(from, to) else { return pair };
        if own.types != PathType::Nvl.into() {
            let links = |relay: &Device| -> u32 {
                self.machine.direct_links(from, relay).min(self.machine.direct_links(relay, to))
            };
            let usable = relays.iter().copied().filter(|relay| links(relay) > 0);
            pair.relay = usable.min_by_key(|relay| Reverse(links(relay)));
        }
        let types = if pair.relay.is_some() { PathType::Nvb.into() } else { own.types };
        pair.path = Some(types);
        (pair.transport, pair.reason) = self.by_level_and_drivers(&pair, types);

        let shortcut = self.machine.shortcut(from, to, relays);
        let phb = PathTypes::from(PathType::Phb);
        if pair.reason == Reason::BeyondLevel
            && shortcut.is_some()
            && self.by_level_and_drivers(&pair, phb).0 == Transport::Peer
        {
            (pair.transport, pair.reason) = (Transport::Peer, Reason::TakenForPhb);
        }
        match pair.reason {
            Reason::WithinLevel => self.weigh_network(&mut pair, own),
            _ => {
                let diverted = shortcut.or_else(|| self.machine.through_host(from, to));
                self.weigh_network(&mut pair, diverted.unwrap_or(own));
            }
        }
        pair
    }

    fn by_level_and_drivers(&self, pair: &Connection<'_>, types: PathTypes) -> (Transport, Reason) {
        let within = types.within(self.level.types);
        if within == Some(false) {
            return (Transport::Host, Reason::BeyondLevel);
        }
        let refusal = |from: &Device, to: &Device| -> Option<Reason> {
            refusal(self.machine.topology, self.settings, from, to)
        };
        let refused = match pair.relay {
            Some(relay) => refusal(pair.from, relay).or_else(|| refusal(relay, pair.to)),
            None => refusal(pair.from, pair.to),
        };
        let stops =
            types.farthest <= PathType::Nvb && self.settings.on_refusal() == OnRefusal::Stop;
        match (refused, within) {
            (Some(reason @ Reason::NvmlRefuses(_)), _) if stops => (Transport::Stops, reason),
            (Some(reason), _) => (Transport::Host, reason),
            (None, Some(_)) => (Transport::Peer, Reason::WithinLevel),
            _ if self.level.types.certain().is_some() => (Transport::Unknown, Reason::PathUnknown),
            _ => (Transport::Unknown, Reason::VendorUnknown),
        }
    }

    /// Decides whether the pair will or may use the network. `path` is its path without the
    /// network.
    fn weigh_network(&self, pair: &mut Connection<'_>, path: Path) {
        match pair.transport {
            Transport::Host if self.settings.is_on(Variable::ShmDisable) => {
                (pair.transport, pair.reason) = (Transport::Network, Reason::HostMemoryDisabled);
                return;
            }
            Transport::Host => {}
            Transport::Peer if pair.relay.is_none() => {}
            _ => return,
        }
        let rate = |gpu: &Device| self.nic_rates.get(&gpu.id).copied();
        pair.may_use_network = match (rate(pair.from), rate(pair.to)) {
            (Some(Some(ours)), Some(Some(theirs))) => ours.min(theirs) > path.rate,
            (Some(_), Some(_)) => path.types.farthest >= PathType::Phb,
            _ => false,
        };
    }
}

/// Why a driver denies one GPU access to another's memory.
pub(super) fn refusal(
    topology: &Topology<'_>,
    settings: &Settings,
    from: &Device,
    to: &Device,
) -> Option<Reason> {
    if settings.on_refusal() != OnRefusal::Ignore
        && let Some(status) = topology.nvml_refusal(from, to)
    {
        return Some(Reason::NvmlRefuses(status));
    }
    topology.cuda_refuses(from, to).then_some(Reason::CudaRefuses)
}

impl Transport {
    pub(crate) fn in_words(self) -> &'static str {
        match self {
            Self::Peer => "peer access",
            Self::Host => "host memory",
            Self::Network => "the network",
            Self::Stops => "NCCL stops",
            Self::Unknown => "unknown",
        }
    }
}
