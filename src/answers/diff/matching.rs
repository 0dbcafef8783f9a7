//! Finds each device's counterpart in another machine, whose bus ids may differ or be unknown.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::layout::{Layout, PlacedDevice};
use crate::snapshot::FunctionId;

/// How many pairings the search for a flawless match may try. Eight GPUs need a few hundred.
const MOST_TRIES: usize = 20_000;
/// How many of the nearest free places are compared if no match is flawless.
const MOST_WEIGHED: usize = 16;

/// For each function of `ours` that has one, its counterpart in `theirs`. It is `None` where the
/// ids mean the same in both. Swapping the two gives the same pairs.
pub(super) fn counterparts(
    ours: &Layout,
    theirs: &Layout,
) -> Option<BTreeMap<FunctionId, FunctionId>> {
    let ids = |layout: &Layout| layout.places.iter().map(|place| place.id).collect_vec();
    let swapped = (ours.places.len(), ids(ours)) > (theirs.places.len(), ids(theirs));
    let (few, many) = if swapped { (theirs, ours) } else { (ours, theirs) };
    let sides = Sides { few, many, one_board: few.shares_board(many) };
    if sides.ids_agree() {
        return None;
    }
    let candidates = few.places.iter().map(|place| sides.candidates(place)).collect_vec();
    let (mut pairs, mut tries) = (Vec::new(), 0);
    if !sides.match_flawlessly(&candidates, &mut pairs, &mut tries) {
        pairs = sides.match_greedily(&candidates);
    }
    let functions = sides.with_bridges(&pairs).into_iter();
    Some(functions.map(|(a, b)| if swapped { (b, a) } else { (a, b) }).collect())
}

/// A place of `few` and one of `many`.
type Match = (usize, usize);

struct Sides<'a> {
    few: &'a Layout,
    many: &'a Layout,
    one_board: bool,
}

impl Sides<'_> {
    fn ids_agree(&self) -> bool {
        let by_id: BTreeMap<FunctionId, &PlacedDevice> =
            self.many.places.iter().map(|place| (place.id, place)).collect();
        let mut places = self.few.places.iter();
        places.all(|ours| by_id.get(&ours.id).is_some_and(|theirs| self.may_match(ours, theirs)))
    }

    fn may_match(&self, a: &PlacedDevice, b: &PlacedDevice) -> bool {
        let other_slot = a.has_path_of(b).is_some_and(|same| !same || a.host != b.host);
        a.is_gpu == b.is_gpu && !(self.one_board && other_slot)
    }

    /// The places that may be this one's counterpart, the likeliest first.
    fn candidates(&self, ours: &PlacedDevice) -> Vec<usize> {
        let count = |side: &Layout| side.places.iter().filter(|p| p.is_gpu == ours.is_gpu).count();
        // If no device is missing, the order is better evidence than an address that is equal by
        // chance.
        let some_missing = count(self.few) != count(self.many);
        let bus = |place: &PlacedDevice| place.id.address().map(|id| id.bus.number);
        let distance = |theirs: &PlacedDevice| {
            let address = some_missing.then(|| (ours.id != theirs.id, bus(ours) != bus(theirs)));
            (
                address,
                ours.has_path_of(theirs) == Some(false),
                ours.position.abs_diff(theirs.position),
            )
        };
        let places = &self.many.places;
        let possible = places.iter().positions(|theirs| self.may_match(ours, theirs));
        possible.sorted_by_cached_key(|&theirs| distance(&places[theirs])).collect()
    }

    /// How many differences a pair would add to those that are matched.
    fn flaws(&self, (ours, theirs): Match, matched: &[Match]) -> usize {
        fn differ<T: PartialEq>(a: Option<T>, b: Option<T>) -> bool {
            a.zip(b).is_some_and(|(a, b)| a != b)
        }
        let traits = self.few.places[ours].traits.into_iter().zip(self.many.places[theirs].traits);
        let connections = matched
            .iter()
            .map(|&(a, b)| (self.few.connection(ours, a), self.many.connection(theirs, b)));
        traits.filter(|&(a, b)| differ(a, b)).count()
            + connections
                .filter(|(a, b)| differ(a.pcie, b.pcie) || differ(a.nvlinks, b.nvlinks))
                .count()
    }

    /// Extends `matched` to all of `few`, if that can be done without a difference. A cloud may
    /// shuffle the GPUs of a cube mesh, and only a full search finds the right order again.
    fn match_flawlessly(
        &self,
        candidates: &[Vec<usize>],
        matched: &mut Vec<Match>,
        tries: &mut usize,
    ) -> bool {
        let ours = matched.len();
        let Some(choices) = candidates.get(ours) else { return true };
        for &theirs in choices {
            *tries += 1;
            if *tries > MOST_TRIES {
                return false;
            }
            if is_free(theirs, matched) && self.flaws((ours, theirs), matched) == 0 {
                matched.push((ours, theirs));
                if self.match_flawlessly(candidates, matched, tries) {
                    return true;
                }
                matched.pop();
            }
        }
        false
    }

    fn match_greedily(&self, candidates: &[Vec<usize>]) -> Vec<Match> {
        let (mut matched, mut left) = (Vec::new(), Vec::new());
        for (ours, choices) in candidates.iter().enumerate() {
            let free = choices.iter().filter(|&&theirs| is_free(theirs, &matched));
            let pairs = free.take(MOST_WEIGHED).map(|&theirs| (ours, theirs));
            match pairs.min_by_key(|&pair| self.flaws(pair, &matched)) {
                Some(pair) => matched.push(pair),
                None => left.push(ours),
            }
        }
        // A card that moved to another slot but kept its address must not count as both missing and
        // new.
        for ours in left {
            let place = &self.few.places[ours];
            let is_twin =
                |other: &PlacedDevice| (other.id, other.is_gpu) == (place.id, place.is_gpu);
            if let Some(theirs) = self.many.places.iter().position(is_twin)
                && is_free(theirs, &matched)
            {
                matched.push((ours, theirs));
            }
        }
        matched
    }

    /// The ids of the matched devices, and of the bridges above each two that are at the same
    /// depth.
    fn with_bridges(&self, matched: &[Match]) -> Vec<(FunctionId, FunctionId)> {
        let places = matched.iter().map(|&(a, b)| (&self.few.places[a], &self.many.places[b]));
        let devices = places.clone().map(|(a, b)| (a.id, b.id));
        let chains = places.filter(|(a, b)| a.chain.len() == b.chain.len());
        let bridges = chains.flat_map(|(a, b)| a.chain.iter().copied().zip(b.chain.clone()));
        let (mut ours, mut theirs, mut pairs) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        for (a, b) in devices.chain(bridges) {
            if !ours.contains(&a) && theirs.insert(b) {
                ours.insert(a);
                pairs.push((a, b));
            }
        }
        pairs
    }
}

fn is_free(theirs: usize, matched: &[Match]) -> bool {
    matched.iter().all(|&(_, taken)| taken != theirs)
}
