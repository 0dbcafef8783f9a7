//! Measured rates and error counts. Two measurements are never exactly equal, so only a large gap
//! counts as a difference.

use std::collections::BTreeMap;

use super::facts::{Slot, Subject, Topic, Value};
use crate::answers::check::BusRate;
use crate::snapshot::{Counter, Mechanism, Memory, Record, Timing};
use crate::topology::{Floors, Topology};

/// A rate is far worse below this fraction of the usual rate. On a shared host, a healthy GPU has
/// measured three quarters of the usual rate.
const FAR_UNDER: f64 = 0.7;

/// An error count is far worse above this multiple of the usual count.
const FAR_ABOVE: u64 = 10;

/// How many nodes are sampled for the fleet's median.
const ENOUGH: usize = 63;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Measure {
    /// The MB/s of a GPU's route to host memory or to a peer, timed with a buffer of this size.
    Rate {
        buffer_bytes: u64,
    },
    /// The bus bandwidth of NCCL's all-reduce among `ranks` of the node's GPUs, in MB/s.
    Nccl {
        ranks: u32,
        bytes: u64,
    },
    Errors(Counter),
}

/// What was measured, and where.
pub(super) type Figure = (Subject, Measure);

pub(super) struct Figures(BTreeMap<Figure, u64>);

/// For each figure that differs: its earlier or usual value, and its value on this machine.
pub(super) type Gaps = BTreeMap<Figure, (u64, u64)>;

impl Measure {
    fn is_far_worse(self, own: u64, usual: u64) -> bool {
        match self {
            Self::Rate { .. } => (own as f64) < FAR_UNDER * usual as f64,
            Self::Nccl { .. } => (own as f64) < Floors::NCCL_OF_SIMILAR_NODES * usual as f64,
            Self::Errors(counter) => own >= counter.many() && own / FAR_ABOVE > usual,
        }
    }

    pub(super) fn topic(self) -> Topic {
        match self {
            Self::Rate { .. } => Topic::Bandwidth,
            Self::Nccl { .. } => Topic::NcclBandwidth,
            Self::Errors(_) => Topic::LinkErrors,
        }
    }

    pub(super) fn value(self, number: u64) -> Value {
        if let Self::Errors(counter) = self {
            Value::Count(number, counter)
        } else {
            Value::Rate(number)
        }
    }
}

impl Figures {
    pub(super) fn new(topology: &Topology<'_>) -> Self {
        let timed = |record: &Record| -> Option<(Figure, u64)> {
            let route = match record.to {
                _ if record.mechanism != Mechanism::InProcess => return None,
                Memory::Host => Subject::of(record.from),
                Memory::Gpu(owner) => Subject::Access(Slot::At(record.from), Slot::At(owner)),
            };
            let buffer_bytes = topology.snapshot.live.known()?.buffer_bytes;
            let mb_per_s = (record.outcome.slower_gb_per_s()? * 1e3).round() as u64;
            Some(((route, Measure::Rate { buffer_bytes }), mb_per_s))
        };
        let counts = topology.snapshot.counters.items().iter();
        let counts = counts.map(|count| {
            ((Subject::of(count.function), Measure::Errors(count.counter)), count.latest())
        });
        let steady = BusRate::all(topology).into_iter().filter(|rate| {
            rate.is_comparable() && rate.timing.nodes == 1 && rate.bytes >= Timing::LARGE
        });
        let nccl = steady.map(|rate| {
            let measure =
                Measure::Nccl { ranks: rate.timing.ranks, bytes: rate.bytes.min(1 << 30) };
            ((Subject::Machine, measure), (rate.gb_per_s * 1e3) as u64)
        });
        Self(topology.snapshot.results.iter().filter_map(timed).chain(counts).chain(nccl).collect())
    }

    fn rates(&self) -> impl Iterator<Item = &Figure> {
        self.0.keys().filter(|(_, measure)| measure.topic() == Topic::Bandwidth)
    }

    pub(super) fn has_rates(&self) -> bool {
        self.rates().next().is_some()
    }

    pub(super) fn rename(&mut self, rename: impl Fn(Slot) -> Slot) {
        self.0 = self
            .0
            .iter()
            .map(|(&(at, measure), &number)| ((at.renamed(&rename), measure), number))
            .collect();
    }

    /// Whether both have rates, and none that can be compared.
    pub(super) fn has_no_comparable_rate(&self, other: &Self) -> bool {
        self.has_rates()
            && other.has_rates()
            && !self.rates().any(|rate| other.0.contains_key(rate))
    }

    /// The figures that are far apart. If both sets come from one machine, `seconds` is the time
    /// between them, and a NIC's errors are judged by how fast they rose.
    pub(super) fn gaps(&self, after: &Self, seconds: Option<f64>) -> Gaps {
        let differs = |&((_, measure), (old, new)): &(Figure, (u64, u64))| match measure {
            Measure::Rate { .. } | Measure::Nccl { .. } => {
                measure.is_far_worse(old.min(new), old.max(new))
            }
            Measure::Errors(counter) => {
                match seconds.and_then(|seconds| counter.tolerated_on_a_nic(seconds)) {
                    Some(tolerated) => new.saturating_sub(old) > tolerated,
                    None => measure.is_far_worse(new, old),
                }
            }
        };
        self.0
            .iter()
            .filter_map(|(&at, &old)| Some((at, (old, *after.0.get(&at)?))))
            .filter(differs)
            .collect()
    }
}

/// The fleet's value of each figure: the median of the first nodes that have it.
#[derive(Default)]
pub(super) struct FleetFigures(BTreeMap<Figure, Vec<u64>>);

impl FleetFigures {
    pub(super) fn learn(&mut self, figures: &Figures) {
        for (&figure, &number) in &figures.0 {
            let sorted = self.0.entry(figure).or_default();
            if sorted.len() < ENOUGH {
                sorted.insert(sorted.partition_point(|&lower| lower < number), number);
            }
        }
    }

    /// Whether no further node can change how these figures are judged. They must have been passed
    /// to `learn`.
    pub(super) fn is_final_for(&self, figures: &Figures) -> bool {
        figures.0.keys().all(|figure| self.0[figure].len() == ENOUGH)
    }

    /// The figures that are far worse than the fleet's. They must have been passed to `learn`.
    pub(super) fn shortfalls(&self, figures: &Figures) -> Gaps {
        // Of two middle values it takes the better one.
        let median = |figure: &Figure| {
            let sorted = &self.0[figure];
            sorted[(sorted.len() - usize::from(figure.1.topic() == Topic::LinkErrors)) / 2]
        };
        let both = figures.0.iter().map(|(figure, &own)| (*figure, (median(figure), own)));
        both.filter(|&((_, measure), (usual, own))| measure.is_far_worse(own, usual)).collect()
    }
}
