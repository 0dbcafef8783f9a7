//! The answer of `topo pick`: the chosen GPUs with their CPUs and NICs, and how good they are.

use itertools::Itertools;

use super::links::Ranking;
use super::placement::{self, Placement};
use super::{Visibility, choose, index};
use crate::answers::nccl::{Advice, Change, Job, Transport};
use crate::answers::{Answer, Unknown, Weight};
use crate::snapshot::{IdSet, Labels};
use crate::topology::{Device, Occupancy, Topology};

/// What is asked for.
pub(crate) struct Request {
    pub(crate) count: usize,
    /// The one rank to answer for, which is less than `count`.
    pub(crate) rank: Option<usize>,
    /// Whether to name the GPUs to CUDA by number.
    pub(crate) indices: bool,
    pub(crate) include_busy: bool,
    pub(crate) visibility: Visibility,
}

pub(crate) struct Pick<'a> {
    /// The whole set, in the order of its ranks.
    pub(crate) chosen: Vec<&'a Device>,
    pub(crate) rank: Option<usize>,
    /// The placements of the whole set, or only that of `rank`.
    pub(crate) placements: Vec<Placement<'a>>,
    /// CUDA's numbers for the placed GPUs under `CUDA_DEVICE_ORDER=PCI_BUS_ID`, if they were asked
    /// for.
    pub(crate) indices: Option<Vec<usize>>,
    /// The label of the worst link in the set. There is none for a single GPU, or if a pair has no
    /// label.
    pub(crate) worst: Option<Labels>,
    /// The sum of the pairs' nominal rates, if all are known.
    pub(crate) total_gb_per_s: Option<f64>,
    /// How many of its pairs a driver denies peer access.
    pub(crate) refused: usize,
    /// The chosen GPUs that a check found slow. They are chosen only if there are no others.
    pub(crate) slow: Vec<&'a Device>,
    /// What NCCL needs in order to start on these GPUs, if it would not.
    pub(crate) to_start: Option<Change>,
    /// How many GPUs there were to choose from.
    pub(crate) candidates: usize,
    /// How many pairs of those a check had found faulty.
    pub(crate) avoided: usize,
    pub(crate) optimality: Optimality,
    /// Whether the machine has NICs, and all are down.
    pub(crate) nics_are_down: bool,
    unknowns: Vec<Unknown>,
}

/// How a set compares with the others that could have been chosen.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Optimality {
    /// None is better.
    Best,
    /// The search ran out of time.
    BestFound,
    /// NVLink is unknown, so it is the best only by PCIe.
    BestOnPcie,
    /// Some labels are uncertain, and the set is the best if each has its worst possible value.
    Safest,
}

impl<'a> Pick<'a> {
    /// Fails with the reason if there is no such set.
    pub(crate) fn new(
        topology: &'a Topology<'a>,
        request: &Request,
        checked: &'a Topology<'a>,
    ) -> Result<Self, String> {
        let links = Ranking::new(topology, checked);
        // A job's first ranks make their GPUs busy before its last rank asks, yet all ranks must
        // get the same set.
        let include_busy = request.include_busy || request.rank.is_some();
        let offered = request.visibility.gpus(topology)?;
        let gpus = links.candidates(offered, request.count, include_busy)?;
        let (chosen, exact) = choose(&links, &gpus, request.count)?;
        if let Some(rank) = request.rank.filter(|_| !request.include_busy)
            && let Occupancy::Busy(sign) = Occupancy::of(topology, chosen[rank])
        {
            return Err(format!(
                "rank {rank} would get {}, which is {sign}. Before you launch the ranks, choose \
                 idle GPUs for all of them with `eval \"$(topo pick {} --format env)\"`",
                chosen[rank], request.count
            ));
        }

        let mut slow = chosen.iter().copied().filter(|gpu| links.is_slow(gpu)).collect_vec();
        if slow.is_empty() {
            let slow_pairs = pairs(&chosen).filter(|(a, b)| links.is_slow_pair(a, b));
            slow.extend(slow_pairs.flat_map(|(a, b)| [a, b]));
        }

        let mut placements = Placement::of_each(topology, &chosen);
        let mut unknowns = Unknown::of_machine_and_nvlink(topology);
        // A GPU that does not answer is never chosen, so it does not make the answer incomplete.
        for unknown in unknowns.iter_mut().filter(|unknown| unknown.weight == Weight::OfSilentGpus)
        {
            unknown.weight = Weight::Limit;
        }
        unknowns.extend(placement::unknowns(topology, &placements));
        if let Some(rank) = request.rank {
            placement::share_out_nics(&mut placements);
            placements = vec![placements.swap_remove(rank)];
        }
        let indices = placements.iter().map(|place| index(topology, place.gpu));
        let indices = if request.indices { Some(indices.try_collect()?) } else { None };
        let refused = pairs(&chosen).filter(|(a, b)| links.is_refused(a, b)).count();
        Ok(Self {
            rank: request.rank,
            placements,
            indices,
            worst: worst_link(topology, &chosen),
            // A pair without peer access is far slower than the nominal rate of its link.
            total_gb_per_s: pairs(&chosen)
                .map(|(a, b)| topology.gb_per_s(a, b).filter(|_| refused == 0))
                .sum(),
            refused,
            slow,
            to_start: if refused > 0 { to_start(topology, &chosen) } else { None },
            candidates: gpus.len(),
            avoided: pairs(&gpus).filter(|(a, b)| checked.is_faulty_pair(a, b)).count(),
            optimality: optimality(topology, request.count, &gpus, exact),
            nics_are_down: topology.nics().map(|nic| topology.is_down(nic)).all_equal_value()
                == Ok(true),
            unknowns,
            chosen,
        })
    }

    pub(crate) fn cpus(&self) -> IdSet {
        self.placements.iter().fold(IdSet::default(), |all, place| all.union(&place.cpus))
    }

    pub(crate) fn numa_nodes(&self) -> IdSet {
        self.placements.iter().fold(IdSet::default(), |all, place| all.union(&place.numa_nodes))
    }

    /// The RDMA names of the nearest NICs.
    pub(crate) fn nics(&self) -> Vec<&'a str> {
        let nics = self.placements.iter().flat_map(|place| place.nics.iter().copied());
        nics.sorted_by_key(|nic| nic.number).dedup().filter_map(Device::description).collect()
    }
}

impl Answer for Pick<'_> {
    fn unknowns(&self) -> Vec<Unknown> {
        self.unknowns.clone()
    }
}

fn optimality(topology: &Topology<'_>, count: usize, gpus: &[&Device], exact: bool) -> Optimality {
    if count == 1 || count == gpus.len() {
        Optimality::Best
    } else if !exact {
        Optimality::BestFound
    } else if pairs(gpus).any(|(a, b)| topology.label(a, b).is_none()) {
        Optimality::Safest
    } else if topology.knows_nvlink() {
        Optimality::Best
    } else {
        Optimality::BestOnPcie
    }
}

fn to_start(topology: &Topology<'_>, gpus: &[&Device]) -> Option<Change> {
    let job = Job::new(topology, gpus.to_vec());
    if job.count(Transport::Stops) == 0 {
        return None;
    }
    Advice::new(&job, topology).candidates.pop()
}

/// The labels that the worst link of a set may have.
fn worst_link(topology: &Topology<'_>, gpus: &[&Device]) -> Option<Labels> {
    let all: Option<Vec<Labels>> = pairs(gpus).map(|(a, b)| topology.labels(a, b)).collect();
    all?.into_iter().reduce(|a, b| Labels {
        farthest: a.farthest.min(b.farthest),
        closest: a.closest.min(b.closest),
    })
}

fn pairs<'a>(gpus: &[&'a Device]) -> impl Iterator<Item = (&'a Device, &'a Device)> {
    gpus.iter().copied().array_combinations().map(|[a, b]| (a, b))
}
