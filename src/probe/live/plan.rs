//! What is to be tested, and in what order. It is plain data, and nothing here has an effect.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;

use crate::snapshot::{BusId, Claim, IdSet, Link, Mechanism, Skip};

pub(super) struct Plan {
    pub(super) gpus: Vec<PlannedGpu>,
    /// By the accessing GPU, then the owner of the memory.
    pub(super) pairings: BTreeMap<(BusId, BusId), Pairing>,
    /// How much a transfer within one process moves.
    pub(super) bytes: usize,
    /// The same before it was raised for timing. Transfers across processes are never timed.
    pub(super) untimed_bytes: usize,
    pub(super) timed: bool,
    pub(super) concurrent: bool,
    pub(super) soak: Option<Duration>,
}

/// A GPU under test.
pub(super) struct PlannedGpu {
    pub(super) id: BusId,
    pub(super) name: String,
    /// Why it must not even be opened.
    pub(super) reason_to_skip: Option<Skip>,
    pub(super) node: Option<u32>,
    /// What the route to the host allows, in GB/s.
    pub(super) nominal: Option<f64>,
    pub(super) cpus: IdSet,
    /// Both ends of each PCIe link above it, with the most that each can do.
    pub(super) link_ends: Vec<(BusId, Link)>,
}

/// What is known of an ordered pair beforehand.
pub(super) struct Pairing {
    pub(super) claim: Result<Claim, Skip>,
    pub(super) class: RouteClass,
    /// What the route allows, in GB/s.
    pub(super) nominal: Option<f64>,
}

/// Routes that tend to fail together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RouteClass {
    NvLink,
    Switch,
    Cpu,
    Sockets,
    Unknown,
}

/// A GPU, and the memory that it accesses. Each has a trial in the results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Flow {
    pub(super) gpu: BusId,
    pub(super) reach: Reach,
}

/// Which memory, and for a peer's, how it is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    Own,
    Host,

    Peer(BusId, Mechanism),
}

impl Flow {
    pub(super) fn own(gpu: BusId) -> Self {
        Self { gpu, reach: Reach::Own }
    }

    pub(super) fn host(gpu: BusId) -> Self {
        Self { gpu, reach: Reach::Host }
    }

    pub(super) fn between(gpu: BusId, peer: BusId, mechanism: Mechanism) -> Self {
        Self { gpu, reach: Reach::Peer(peer, mechanism) }
    }

    pub(super) fn peer(self) -> Option<BusId> {
        if let Reach::Peer(peer, _) = self.reach { Some(peer) } else { None }
    }

    pub(super) fn mechanism(self) -> Mechanism {
        if let Reach::Peer(_, mechanism) = self.reach { mechanism } else { Mechanism::InProcess }
    }

    pub(super) fn crosses_processes(self) -> bool {
        Mechanism::ACROSS_PROCESSES.contains(&self.mechanism())
    }

    pub(super) fn gpus(self) -> impl Iterator<Item = BusId> + Clone {
        [self.gpu].into_iter().chain(self.peer())
    }

    pub(super) fn reversed(self) -> Option<Self> {
        Some(Self::between(self.peer()?, self.gpu, self.mechanism()))
    }
}

impl Plan {
    pub(super) fn gpu(&self, gpu: BusId) -> &PlannedGpu {
        self.gpus.iter().find(|planned| planned.id == gpu).expect("flows name the plan's GPUs")
    }

    pub(super) fn ids(&self) -> Vec<BusId> {
        self.gpus.iter().map(|planned| planned.id).collect()
    }

    pub(super) fn pairing(&self, flow: Flow) -> Option<&Pairing> {
        self.pairings.get(&(flow.gpu, flow.peer()?))
    }

    /// CUDA's claim, if it is one of access and the flow uses that.
    pub(super) fn access(&self, flow: Flow) -> Option<Claim> {
        let claim = self.pairing(flow)?.claim.as_ref().ok().copied();
        claim.filter(|claim| claim.access && flow.mechanism() != Mechanism::ThroughHost)
    }

    /// Those of the GPUs that claim access to another of them, or that another claims access to.
    pub(super) fn gpus_with_access(&self, gpus: &[BusId]) -> Vec<BusId> {
        let claims = |a, b| self.access(Flow::between(a, b, Mechanism::InProcess)).is_some();
        let has_peer =
            |&gpu: &BusId| gpus.iter().any(|&peer| claims(gpu, peer) || claims(peer, gpu));
        gpus.iter().copied().filter(has_peer).collect()
    }

    pub(super) fn bytes_of(&self, flow: Flow) -> usize {
        if flow.crosses_processes() { self.untimed_bytes } else { self.bytes }
    }

    pub(super) fn couples(&self) -> Vec<(BusId, BusId)> {
        let couples = couples(self.gpus.len()).into_iter();
        couples.map(|[a, b]| (self.gpus[a].id, self.gpus[b].id)).collect()
    }

    /// Every ordered pair, with the two directions of a couple side by side.
    pub(super) fn pairs(&self) -> Vec<(BusId, BusId)> {
        self.couples().into_iter().flat_map(|(a, b)| [(a, b), (b, a)]).collect()
    }
}

/// Every two of so many GPUs, once. They come in rounds in which no GPU appears twice, so that a
/// few hangs are enough to tell a bad GPU from a bad class of routes.
pub(super) fn couples(count: usize) -> Vec<[usize; 2]> {
    (0..count).array_combinations().sorted_by_key(|&[a, b]| (a ^ b, a)).collect()
}

/// Pairs each GPU with the one `distance` further round, so that each accesses one and owns for
/// one.
pub(super) fn rotation(gpus: &[BusId], distance: usize) -> Vec<(BusId, BusId)> {
    gpus.iter().copied().zip(gpus.iter().copied().cycle().skip(distance)).collect()
}

/// Gives each GPU a peer of its own with which it `works`, as far off as there is, to load the
/// uplinks.
pub(super) fn far_pairs(
    gpus: &[BusId],
    works: impl Fn(BusId, BusId) -> bool,
) -> Vec<(BusId, BusId)> {
    let mut pairs: Vec<(BusId, BusId)> = Vec::new();
    for (index, &gpu) in gpus.iter().enumerate() {
        let mut around = gpus.iter().copied().cycle().skip(index + gpus.len() / 2).take(gpus.len());
        let is_free = |peer: BusId| pairs.iter().all(|&(_, taken)| taken != peer);
        if let Some(peer) = around.find(|&peer| is_free(peer) && works(gpu, peer)) {
            pairs.push((gpu, peer));
        }
    }
    pairs
}
