//! What to test, and in what order. The plan is plain data, and nothing here has side effects.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;

use crate::snapshot::{BusId, Claim, IdSet, Link, Mechanism, Skip};

pub(super) struct Plan {
    pub(super) gpus: Vec<PlannedGpu>,
    /// Keyed by the accessing GPU, then the GPU that owns the memory.
    pub(super) pairings: BTreeMap<(BusId, BusId), Pairing>,
    /// How much a transfer within one process moves.
    pub(super) bytes: usize,
    /// The transfer size before it was increased for timing. Transfers across processes are never
    /// timed, so they use this size.
    pub(super) untimed_bytes: usize,
    pub(super) timed: bool,
    pub(super) concurrent: bool,
    pub(super) soak: Option<Duration>,
}

/// A GPU under test.
pub(super) struct PlannedGpu {
    pub(super) id: BusId,
    pub(super) name: String,
    /// Why this GPU must not be opened or tested.
    pub(super) reason_to_skip: Option<Skip>,
    pub(super) node: Option<u32>,
    /// The theoretical bandwidth of the route to the host, in GB/s.
    pub(super) nominal: Option<f64>,
    pub(super) cpus: IdSet,
    /// Both ends of each PCIe link above the GPU, with the maximum speed and width of each.
    pub(super) link_ends: Vec<(BusId, Link)>,
}

/// What is known of an ordered pair beforehand.
pub(super) struct Pairing {
    pub(super) claim: Result<Claim, Skip>,
    pub(super) class: RouteClass,
    /// The theoretical bandwidth of the route, in GB/s.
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

/// A GPU, and the memory that it accesses. The results have one `Trial` for each flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Flow {
    pub(super) gpu: BusId,
    pub(super) reach: Reach,
}

/// Which memory is accessed and, for a peer's memory, by which mechanism.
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

    /// CUDA's claim, if it claims peer access and the flow uses peer access.
    pub(super) fn access(&self, flow: Flow) -> Option<Claim> {
        let claim = self.pairing(flow)?.claim.as_ref().ok().copied();
        claim.filter(|claim| claim.access && flow.mechanism() != Mechanism::ThroughHost)
    }

    /// The GPUs in `gpus` for which CUDA claims peer access to or from another GPU in `gpus`.
    pub(super) fn gpus_with_access(&self, gpus: &[BusId]) -> Vec<BusId> {
        let claims = |a, b| self.access(Flow::between(a, b, Mechanism::InProcess)).is_some();
        let has_peer =
            |&gpu: &BusId| gpus.iter().any(|&peer| claims(gpu, peer) || claims(peer, gpu));
        gpus.iter().copied().filter(has_peer).collect()
    }

    pub(super) fn bytes_of(&self, flow: Flow) -> usize {
        if flow.crosses_processes() { self.untimed_bytes } else { self.bytes }
    }

    pub(super) fn unordered_pairs(&self) -> Vec<(BusId, BusId)> {
        let unordered_pairs = unordered_pairs(self.gpus.len()).into_iter();
        unordered_pairs.map(|[a, b]| (self.gpus[a].id, self.gpus[b].id)).collect()
    }

    /// Every ordered pair, with A to B directly followed by B to A.
    pub(super) fn pairs(&self) -> Vec<(BusId, BusId)> {
        self.unordered_pairs().into_iter().flat_map(|(a, b)| [(a, b), (b, a)]).collect()
    }
}

/// Every unordered pair of `count` GPUs. They are sorted into rounds in which no GPU appears twice,
/// so that a few hangs are enough to distinguish a bad GPU from a bad class of routes.
pub(super) fn unordered_pairs(count: usize) -> Vec<[usize; 2]> {
    (0..count).array_combinations().sorted_by_key(|&[a, b]| (a ^ b, a)).collect()
}

/// Pairs each GPU with the one `distance` places later, wrapping around. Each GPU then accesses one
/// peer and is accessed by one.
pub(super) fn rotation(gpus: &[BusId], distance: usize) -> Vec<(BusId, BusId)> {
    gpus.iter().copied().zip(gpus.iter().copied().cycle().skip(distance)).collect()
}

/// Gives each GPU a different peer for which `works` is true. The search starts half way around the
/// list, because distant peers put load on the PCIe uplinks.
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
