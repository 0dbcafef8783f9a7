//! Finds the best `count` vertices of a weighted graph. The best set has the best worst link and,
//! among such sets, the greatest total bandwidth.
//!
//! That is NP-hard, but real machines are regular. A greedy choice usually meets the bound at once,
//! and GPUs that are interchangeable are only tried in one order.

use std::cmp::Reverse;
use std::collections::BTreeSet;

/// How good a pair is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Weight {
    /// The quality of the link. A higher tier is better.
    pub(super) tier: u32,
    pub(super) bandwidth: u64,
    /// Steers the greedy choice among sets that are otherwise equal.
    pub(super) preference: u64,
}

/// For each pair, its weight; none where the pair must not be chosen together. It is symmetric.
pub(super) type Weights = Vec<Vec<Option<Weight>>>;

#[derive(Debug)]
pub(super) struct Choice {
    pub(super) members: Vec<usize>,
    /// False if the search ran out of steps, so that a better set may exist.
    pub(super) exact: bool,
}

/// How many pairs the search may look at: about a quarter of a second.
const BUDGET: usize = 30_000_000;

pub(super) fn best(weights: &Weights, count: usize) -> Option<Choice> {
    let tiers: BTreeSet<u32> =
        weights.iter().flatten().flatten().map(|weight| weight.tier).collect();
    let mut exact = true;
    for floor in tiers.into_iter().rev().chain([0]) {
        let mut search =
            Search { weights, floor, count, best: None, steps: 0, twin_of: Vec::new() };
        let usable = (0..weights.len())
            .filter(|&v| search.neighbours(v, 0..weights.len()).len() + 1 >= count);
        let usable: Vec<usize> = usable.collect();
        search.twin_of = search.duplicate_ranks();
        search.best = search.greedy_best(&usable);
        search.extend(&mut Vec::new(), 0, usable);
        exact &= search.steps <= BUDGET;
        if let Some((_, mut members)) = search.best {
            members.sort_unstable();
            return Some(Choice { members, exact });
        }
    }
    None
}

/// A search among the links of one tier or better.
struct Search<'a> {
    weights: &'a Weights,
    floor: u32,
    count: usize,
    /// The total bandwidth and members of the best set so far.
    best: Option<(u64, Vec<usize>)>,
    steps: usize,
    /// For each vertex, the first one that is interchangeable with it.
    twin_of: Vec<usize>,
}

impl Search<'_> {
    fn link(&self, a: usize, b: usize) -> Option<Weight> {
        self.weights[a][b].filter(|weight| a != b && weight.tier >= self.floor)
    }

    fn bandwidth(&self, a: usize, b: usize) -> Option<u64> {
        self.link(a, b).map(|weight| weight.bandwidth)
    }

    fn neighbours(&self, vertex: usize, among: impl IntoIterator<Item = usize>) -> Vec<usize> {
        among.into_iter().filter(|&other| self.link(vertex, other).is_some()).collect()
    }

    fn duplicate_ranks(&self) -> Vec<usize> {
        let all = || 0..self.weights.len();
        let alike = |a: usize, b: usize| {
            all().all(|other| {
                other == a || other == b || self.bandwidth(a, other) == self.bandwidth(b, other)
            })
        };
        all()
            .map(|vertex| (0..vertex).find(|&first| alike(first, vertex)).unwrap_or(vertex))
            .collect()
    }

    fn greedy_best(&self, usable: &[usize]) -> Option<(u64, Vec<usize>)> {
        // Each start costs `count` passes over the vertices, so a huge machine gets fewer starts.
        let stride = 1 + usable.len().pow(2) * self.count / BUDGET;
        let sets = usable.iter().step_by(stride).filter_map(|&start| self.greedy(start, usable));
        sets.min_by_key(|(total, _)| Reverse(*total)).map(|((bandwidth, _), set)| (bandwidth, set))
    }

    /// Grows a set from `start`, always by the vertex that adds most.
    fn greedy(&self, start: usize, usable: &[usize]) -> Option<((u64, u64), Vec<usize>)> {
        let mut gains: Vec<((u64, u64), usize)> =
            usable.iter().map(|&vertex| ((0, 0), vertex)).collect();
        let (mut total, mut set) = ((0, 0), vec![start]);
        while set.len() < self.count {
            let newest = set[set.len() - 1];
            gains.retain_mut(|(gain, vertex)| {
                let link = self.link(newest, *vertex);
                link.inspect(|link| *gain = (gain.0 + link.bandwidth, gain.1 + link.preference))
                    .is_some()
            });
            let &(gain, vertex) = gains.iter().min_by_key(|(gain, _)| Reverse(*gain))?;
            total = (total.0 + gain.0, total.1 + gain.1);
            set.push(vertex);
        }
        Some((total, set))
    }

    /// Branch and bound. Every candidate has a link to all of `set`.
    fn extend(&mut self, set: &mut Vec<usize>, total: u64, mut candidates: Vec<usize>) {
        let beats_best =
            |search: &Self, total: u64| search.best.as_ref().is_none_or(|best| total > best.0);
        if set.len() == self.count {
            if beats_best(self, total) {
                self.best = Some((total, set.clone()));
            }
            return;
        }
        while self.steps <= BUDGET {
            self.steps += candidates.len().pow(2) + 1;
            let Some((most, next)) = self.bound(set, &candidates) else { return };
            if !beats_best(self, total + most) {
                return;
            }
            let (gain, rest) =
                (self.gain(set, next), self.neighbours(next, candidates.iter().copied()));
            set.push(next);
            self.extend(set, total + gain, rest);
            set.pop();
            // A set with a twin of `next` in its place is no better than the sets just tried.
            candidates.retain(|&other| self.twin_of[other] != self.twin_of[next]);
        }
    }

    fn gain(&self, set: &[usize], vertex: usize) -> u64 {
        set.iter().filter_map(|&member| self.bandwidth(member, vertex)).sum()
    }

    /// The most that the candidates could add, and the most promising of them.
    fn bound(&self, set: &[usize], candidates: &[usize]) -> Option<(u64, usize)> {
        let needed = self.count - set.len();
        // Doubled, since a link between two candidates is counted from both ends.
        let potential = |&vertex: &usize| -> Option<(Reverse<u64>, usize)> {
            let mut links: Vec<u64> =
                candidates.iter().filter_map(|&other| self.bandwidth(vertex, other)).collect();
            links.sort_unstable_by_key(|&bandwidth| Reverse(bandwidth));
            let among: u64 = links.get(..needed - 1)?.iter().sum();
            Some((Reverse(2 * self.gain(set, vertex) + among), vertex))
        };
        let mut potentials: Vec<(Reverse<u64>, usize)> =
            candidates.iter().filter_map(potential).collect();
        potentials.sort_unstable();
        let top = potentials.get(..needed)?;
        Some((top.iter().map(|(Reverse(potential), _)| potential).sum::<u64>() / 2, top[0].1))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A set's worst tier and total bandwidth, if all its pairs are allowed.
    fn score(weights: &Weights, set: &[usize]) -> Option<(u32, u64)> {
        let mut pairs = set
            .iter()
            .flat_map(|&a| set.iter().filter(move |&&b| a < b).map(move |&b| weights[a][b]));
        pairs.try_fold((u32::MAX, 0), |(tier, total), link| {
            Some((tier.min(link?.tier), total + link?.bandwidth))
        })
    }

    proptest! {
        #![proptest_config(crate::util::testing::seeded(400))]

        #[test]
        fn it_equals_brute_force(
            // Vertices of one kind are twins, unless a pair is given a weight of its own.
            kinds in prop::collection::vec(0..6usize, 1..11),
            table in prop::collection::vec(prop::option::weighted(0.9, (0..3u32, 1..9u64)), 100),
            has_own_weight in prop::collection::vec(prop::bool::weighted(0.1), 100),
            count in 1..8usize,
        ) {
            let weight = |a: usize, b: usize| {
                let is_own = has_own_weight[a.min(b) * 10 + a.max(b)];
                let (a, b) = if is_own { (a, b) } else { (kinds[a], kinds[b]) };
                let link = table[a.min(b) * 10 + a.max(b)];
                link.map(|(tier, bandwidth)| Weight { tier, bandwidth, preference: (a + b) as u64 })
            };
            let size = kinds.len();
            let weights: Weights =
                (0..size).map(|a| (0..size).map(|b| weight(a, b)).collect()).collect();
            let sets = (0..1u32 << size).filter(|mask| mask.count_ones() as usize == count);
            let sets =
                sets.map(|mask| (0..size).filter(|v| mask >> v & 1 == 1).collect::<Vec<_>>());
            let expected = sets.filter_map(|set| score(&weights, &set)).max();

            let choice = best(&weights, count);
            let is_complete = |choice: &Choice| choice.exact && choice.members.len() == count;
            assert!(choice.as_ref().is_none_or(is_complete));
            assert_eq!(choice.and_then(|choice| score(&weights, &choice.members)), expected);
        }
    }
}
