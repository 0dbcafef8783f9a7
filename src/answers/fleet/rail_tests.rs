//! Finds the faulty rails from the rounds between pairs of nodes, and chooses the pairs to test
//! next. A rail is one GPU's route to other nodes, with its NIC.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::snapshot::{Carrier, Ending, Rank, Run};

/// A node, and the position of one of its GPUs.
pub(crate) type End = (u32, usize);

/// Two rounds give each node two partners. More are needed if the number of nodes is odd, so that
/// one node is idle in each round, or if both partners of a node were faulty.
pub(crate) const MOST_ROUNDS: usize = 5;
/// A rail is slow below this fraction of the rate of comparable rails. PCIe routes have the same
/// threshold.
const SLOW: f64 = 0.6;
/// With at least this many measurements, a rail is compared only with the same rail of other nodes,
/// because some GPUs may have a slower NIC by design.
const ENOUGH_FIGURES: usize = 8;

/// One test between the same rail of two nodes.
pub(crate) struct RailTest {
    pub(crate) ends: [End; 2],
    /// If the crossing failed, the most informative of its records.
    pub(crate) failure: Option<Rank>,
    pub(crate) carrier: Option<Carrier>,
    pub(crate) gb_per_s: Option<f64>,
    /// The rate of comparable crossings, if this one is far slower.
    pub(crate) slower_than: Option<f64>,
}

/// One end of a crossing that failed or was slow.
pub(crate) struct Suspect<'a> {
    pub(crate) end: End,
    pub(crate) rail_test: &'a RailTest,
    /// Whether this end is known to be at fault. If not, it may equally be the other end.
    pub(crate) is_certain: bool,
}

pub(crate) struct RailTests(pub(crate) Vec<RailTest>);

impl RailTests {
    /// A failure with a `missing` node is ignored, because it says nothing about that node's
    /// partner.
    pub(crate) fn new(rounds: &BTreeMap<u32, Vec<Run>>, missing: &BTreeSet<u32>) -> Self {
        let mut all = Vec::new();
        for (&node, own) in rounds {
            for (partner, round) in own.iter().filter_map(|round| Some((round.partner()?, round))) {
                let theirs = rounds
                    .get(&partner)
                    .into_iter()
                    .flatten()
                    .find(|round| round.partner() == Some(node));
                if theirs.is_some() && partner < node {
                    continue;
                }
                let has_missing_node = missing.contains(&node) || missing.contains(&partner);
                for (index, rail) in round.ranks.iter().enumerate() {
                    let records = [rail]
                        .into_iter()
                        .chain(theirs.and_then(|round| round.ranks.get(index)))
                        .collect_vec();
                    let rail_test = RailTest::new([(node, index), (partner, index)], &records);
                    all.extend(
                        rail_test
                            .filter(|rail_test| rail_test.failure.is_none() || !has_missing_node),
                    );
                }
            }
        }
        mark_slow(&mut all);
        Self(all)
    }

    /// The ends that may be at fault. One good crossing clears an end. If a bad crossing has one
    /// cleared end, the other end is at fault.
    pub(crate) fn suspects(&self) -> Vec<Suspect<'_>> {
        let failures = self.0.iter().map(|one| (one, one.failure.is_some()));
        let rates = self
            .0
            .iter()
            .filter(|one| one.gb_per_s.is_some())
            .map(|one| (one, one.slower_than.is_some()));
        let mut suspects = Vec::new();
        for judged in [failures.collect_vec(), rates.collect_vec()] {
            let good = judged.iter().filter(|(_, is_bad)| !is_bad);
            let cleared: BTreeSet<End> = good.flat_map(|(one, _)| one.ends).collect();
            let bad = || judged.iter().filter(|(_, is_bad)| *is_bad).map(|&(one, _)| one);
            let open = |one: &RailTest| {
                one.ends.into_iter().filter(|end| !cleared.contains(end)).collect_vec()
            };
            let at_fault: BTreeSet<End> =
                bad().map(open).filter(|ends| ends.len() == 1).flatten().collect();
            for rail_test in bad() {
                let is_certain = rail_test.ends.iter().any(|end| at_fault.contains(end));
                // One slow measurement between two rails that are otherwise fast is noise.
                let is_noise = rail_test.failure.is_none() && open(rail_test).is_empty();
                let ends = rail_test
                    .ends
                    .into_iter()
                    .filter(|end| !is_noise && (!is_certain || at_fault.contains(end)));
                suspects.extend(ends.map(|end| Suspect { end, rail_test, is_certain }));
            }
        }
        suspects
    }

    /// The pairs of the next round. There are none once each node has had two partners, and each
    /// rail is known to be either healthy or at fault.
    pub(crate) fn next_pairs(&self, nodes: &[u32], round: usize) -> Vec<[u32; 2]> {
        let mut partners: BTreeMap<u32, BTreeSet<u32>> =
            nodes.iter().map(|&node| (node, BTreeSet::new())).collect();
        let (mut troubled, mut settled) = (BTreeSet::new(), BTreeSet::new());
        for rail_test in &self.0 {
            let [(a, _), (b, _)] = rail_test.ends;
            partners.entry(a).or_default().insert(b);
            partners.entry(b).or_default().insert(a);
            let is_bad = rail_test.failure.is_some() || rail_test.slower_than.is_some();
            if is_bad { &mut troubled } else { &mut settled }.extend(rail_test.ends);
        }
        let unproven: BTreeSet<End> = &troubled - &settled;
        let at_fault =
            self.suspects().into_iter().filter(|one| one.is_certain).map(|one| one.end).collect();
        let nodes_of =
            |ends: &BTreeSet<End>| BTreeSet::from_iter(ends.iter().map(|&(node, _)| node));
        let (doubtful, unproven) = (nodes_of(&(&unproven - &at_fault)), nodes_of(&unproven));
        let lacks_partners = |node: &u32| partners[node].len() < 2;

        let mut free = nodes.to_vec();
        free.rotate_left(round % nodes.len().max(1));
        free.sort_by_key(|node| (!doubtful.contains(node), partners[node].len().min(2)));
        let mut pairs = Vec::new();
        while free.first().is_some_and(|node| doubtful.contains(node) || lacks_partners(node)) {
            let node = free.remove(0);
            let new_partners = || free.iter().positions(|other| !partners[&node].contains(other));
            let healthy = new_partners().find(|&at| !unproven.contains(&free[at]));
            if let Some(at) = healthy.or_else(|| new_partners().next()) {
                pairs.push([node, free.remove(at)]);
            }
        }
        pairs
    }
}

impl RailTest {
    /// There is none if either end was not run.
    fn new(ends: [End; 2], records: &[&Rank]) -> Option<Self> {
        let is_open = records.iter().any(|rail| !rail.passed())
            && !records.iter().any(|rail| rail.ending.is_fault());
        if is_open || records.iter().any(|rail| matches!(rail.ending, Ending::Skipped(_))) {
            return None;
        }

        let failures = records.iter().copied().filter(|rail| rail.ending.is_fault());
        Some(Self {
            ends,
            failure: failures
                .min_by_key(|rail| (rail.log_lines.is_empty(), Reverse(rail.weight())))
                .cloned(),
            carrier: records.iter().filter_map(|rail| rail.carrier).max(),
            gb_per_s: records.iter().filter_map(|rail| rail.bus_gb_per_s).reduce(f64::max),
            slower_than: None,
        })
    }
}

fn mark_slow(all: &mut [RailTest]) {
    // A rail without GPUDirect RDMA is compared with those that have it, so that the loss shows.
    let kind = |one: &RailTest| {
        one.carrier.map(|carrier| {
            if carrier == Carrier::HostMemory { Carrier::GpudirectRdma } else { carrier }
        })
    };
    let mut rates: BTreeMap<_, Vec<f64>> = BTreeMap::new();
    for one in all.iter() {
        for rail in [Some(one.ends[0].1), None] {
            rates.entry((kind(one), rail)).or_default().extend(one.gb_per_s);
        }
    }
    rates.values_mut().for_each(|rates| rates.sort_by(f64::total_cmp));
    for one in all {
        let Some(rate) = one.gb_per_s else { continue };
        let same_rail = &rates[&(kind(one), Some(one.ends[0].1))];
        let comparable =
            if same_rail.len() >= ENOUGH_FIGURES { same_rail } else { &rates[&(kind(one), None)] };
        // Use the 90th percentile: a bad node slows all its partners, so in a small cluster most
        // rates may be slow.
        let usual = comparable[comparable.len() * 9 / 10];
        one.slower_than = (rate < SLOW * usual).then_some(usual);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::snapshot::{Failure, RunKind};
    use crate::util::testing::seeded;

    /// Each bad end, with true if it fails and false if it is only slow.
    type Faults = BTreeMap<End, bool>;

    fn rail(ends: [End; 2], faults: &Faults) -> Rank {
        let trouble = ends.iter().filter_map(|end| faults.get(end)).max();
        let noise = f64::from((ends[0].0 + ends[1].0) % 7);
        let hang = Ending::Failed(Failure::Hang { seconds: 1.0 });
        Rank {
            carrier: Some(Carrier::GpudirectRdma),
            bus_gb_per_s: match trouble {
                None => Some(40.0 + noise),
                Some(false) => Some(10.0 + noise),
                Some(true) => None,
            },
            ..Rank::new(if trouble == Some(&true) { hang } else { Ending::Passed })
        }
    }

    /// Simulates the rounds, and returns their results and their number.
    fn simulate(size: u32, rails: usize, faults: &Faults) -> (BTreeMap<u32, Vec<Run>>, usize) {
        let (nodes, mut rounds) = (Vec::from_iter(0..size), BTreeMap::<u32, Vec<Run>>::new());
        for round in 0..MOST_ROUNDS {
            let pairs = RailTests::new(&rounds, &BTreeSet::new()).next_pairs(&nodes, round);
            if pairs.is_empty() {
                return (rounds, round);
            }
            assert!(pairs.iter().flatten().all_unique());
            for (a, b) in pairs.into_iter().flat_map(|[a, b]| [(a, b), (b, a)]) {
                let rails =
                    (0..rails).map(|index| rail([(a, index), (b, index)], faults)).collect();
                rounds.entry(a).or_default().push(Run::new(RunKind::Pair(b), rails));
            }
        }
        (rounds, MOST_ROUNDS)
    }

    #[test]
    fn a_healthy_cluster_takes_two_rounds_or_three_at_any_size() {
        for (size, due) in [(2, 1), (3, 3), (4, 2), (8, 2), (63, 3), (64, 2), (1000, 2)] {
            let (rounds, count) = simulate(size, 2, &Faults::new());
            assert_eq!((count, rounds.len()), (due, size as usize), "{size}");
            assert!(
                size == 2
                    || rounds.values().all(|own| own
                        .iter()
                        .map(|round| round.partner())
                        .unique()
                        .count()
                        >= 2)
            );
        }
    }

    #[test]
    fn of_two_nodes_both_are_named() {
        let (rounds, _) = simulate(2, 1, &Faults::from([((1, 0), true)]));
        let rail_tests = RailTests::new(&rounds, &BTreeSet::new());
        let named =
            rail_tests.suspects().iter().map(|one| (one.end.0, one.is_certain)).collect_vec();
        assert_eq!(named, [(0, false), (1, false)]);
        assert!(RailTests::new(&rounds, &[1].into()).suspects().is_empty());
    }

    proptest! {
        #![proptest_config(seeded(1000))]

        /// A fault is a node, one of its rails or all of them, and whether that fails.
        #[test]
        fn each_bad_node_or_rail_is_found_and_no_healthy_one(
            size in prop_oneof![6..10u32, 10..40u32],
            rails in 1..5usize,
            drawn in prop::collection::vec(any::<(u32, Option<usize>, bool)>(), 1..=2),
        ) {
            let mut faults = Faults::new();
            for (node, rail, fails) in drawn {
                let struck =
                    (0..rails).filter(|index| rail.is_none_or(|rail| rail % rails == *index));
                faults.extend(struck.map(|index| ((node % size, index), fails)));
            }
            let (rounds, _) = simulate(size, rails, &faults);
            let rail_tests = RailTests::new(&rounds, &BTreeSet::new());
            let suspects = rail_tests.suspects();
            let found = suspects.iter().map(|one| (one.end, one.rail_test.failure.is_some()));
            prop_assert_eq!(found.collect::<Faults>(), faults);
            prop_assert!(suspects.iter().all(|one| one.is_certain));
        }
    }
}
