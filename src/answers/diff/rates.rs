//! Measured rates. They are never equal, so only one that is far under another is a difference.

use std::collections::BTreeMap;

use super::facts::{Slot, Subject};
use crate::snapshot::{Mechanism, Memory, Record};
use crate::topology::Topology;

/// The share of a rate below which another is far under it. On a shared host, a healthy GPU has
/// read at three quarters of the usual rate.
const FAR_UNDER: f64 = 0.7;
/// How many nodes' rates make the fleet's.
const ENOUGH: usize = 63;

/// A GPU's route to host memory or to a peer, and the size of the buffer that timed it.
type Route = (Subject, u64);

/// The MB/s of each route that was timed.
#[derive(Default)]
pub(super) struct Rates(BTreeMap<Route, u32>);

/// The MB/s of a route in one place, and in another.
pub(super) type Gaps = BTreeMap<Subject, (u32, u32)>;

impl Rates {
    pub(super) fn new(topology: &Topology<'_>, buffer_bytes: u64) -> Self {
        let timed = |record: &Record| -> Option<(Route, u32)> {
            let route = match record.to {
                _ if record.mechanism != Mechanism::InProcess => return None,
                Memory::Host => Subject::of(record.from),
                Memory::Gpu(owner) => Subject::Access(Slot::At(record.from), Slot::At(owner)),
            };
            let mb_per_s = (record.outcome.slower_gb_per_s()? * 1e3).round() as u32;
            Some(((route, buffer_bytes), mb_per_s))
        };
        Self(topology.snapshot.results.iter().filter_map(timed).collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn rename(&mut self, rename: impl Fn(Slot) -> Slot) {
        let renamed = self.0.iter().map(|(&(at, size), &rate)| ((at.renamed(&rename), size), rate));
        self.0 = renamed.collect();
    }

    /// Whether both have rates, and none that can be compared.
    pub(super) fn is_apart_from(&self, other: &Self) -> bool {
        let shares_a_route = self.0.keys().any(|route| other.0.contains_key(route));
        !self.is_empty() && !other.is_empty() && !shares_a_route
    }

    /// The routes on which either is far under the other.
    pub(super) fn gaps(&self, after: &Self) -> Gaps {
        let both = self.0.iter().filter_map(|(at, &old)| Some((at.0, (old, *after.0.get(at)?))));
        both.filter(|&(_, (old, new))| is_far_under(old.min(new), old.max(new))).collect()
    }
}

/// The fleet's rate for each route: the median of the first nodes that timed it.
#[derive(Default)]
pub(super) struct FleetRates(BTreeMap<Route, Vec<u32>>);

impl FleetRates {
    pub(super) fn learn(&mut self, rates: &Rates) {
        for (&route, &rate) in &rates.0 {
            let sorted = self.0.entry(route).or_default();
            if sorted.len() < ENOUGH {
                sorted.insert(sorted.partition_point(|&lower| lower < rate), rate);
            }
        }
    }

    /// Whether no further node can change how these rates are judged. It must have learnt them.
    pub(super) fn is_final_for(&self, rates: &Rates) -> bool {
        rates.0.keys().all(|route| self.0[route].len() == ENOUGH)
    }

    /// The routes that are far under the fleet's. It must have learnt them.
    pub(super) fn shortfalls(&self, rates: &Rates) -> Gaps {
        let median = |route: &Route| self.0[route][self.0[route].len() / 2];
        let both = rates.0.iter().map(|(route, &rate)| (route.0, (median(route), rate)));
        both.filter(|&(_, (usual, rate))| is_far_under(rate, usual)).collect()
    }
}

fn is_far_under(rate: u32, usual: u32) -> bool {
    f64::from(rate) < FAR_UNDER * f64::from(usual)
}
