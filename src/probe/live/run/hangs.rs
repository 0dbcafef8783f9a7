//! Decides when to stop testing after hangs. Each hang takes a full timeout and may freeze the
//! host. So after a GPU or a class of routes has hung a few times, its remaining pairs are skipped,
//! and the other pairs are still tested.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::probe::live::plan::{Flow, RouteClass};
use crate::snapshot::{BusId, Mechanism};

/// A GPU is skipped after this many hangs. They must involve more than one peer, because hangs
/// between the same two GPUs do not show which one is at fault.
pub(super) const GPU_HANGS: usize = 3;
/// A class of routes is skipped after this many hangs, if none of its pairs has completed. One bad
/// GPU cannot cause this many.
pub(super) const CLASS_HANGS: usize = 6;
/// All remaining pairs are skipped after this many hangs in total, so that a run always ends soon.
pub(super) const RUN_HANGS: usize = 24;

/// What has hung too often.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Culprit {
    Gpu(BusId),
    Class,
    Run,
}

#[derive(Default)]
pub(super) struct Hangs {
    groups: BTreeMap<(Mechanism, RouteClass), Group>,
    total: usize,
}

/// The pairs of one class, under one mechanism.
#[derive(Default)]
struct Group {
    hangs: usize,
    has_completed: bool,
    skipped_gpus: BTreeSet<BusId>,
    /// The hung flows that involve no GPU in `skipped_gpus`.
    unexplained: Vec<Flow>,
}

impl Hangs {
    /// Records a pair whose transfers completed, with right or wrong data.
    pub(super) fn note_completed(&mut self, flow: Flow, class: RouteClass) {
        self.groups.entry((flow.mechanism(), class)).or_default().has_completed = true;
    }

    pub(super) fn note_hang(&mut self, flow: Flow, class: RouteClass) {
        self.total += 1;
        let group = self.groups.entry((flow.mechanism(), class)).or_default();
        group.hangs += 1;
        group.unexplained.push(flow);
        if let Some(gpu) = flow.gpus().find(|&gpu| group.points_to(gpu)) {
            group.skipped_gpus.insert(gpu);
            group.unexplained.retain(|hung| !hung.gpus().contains(&gpu));
        }
    }

    /// The reason to skip a pair, if there is one.
    pub(super) fn culprit(&self, flow: Flow, class: RouteClass) -> Option<Culprit> {
        if self.total >= RUN_HANGS {
            return Some(Culprit::Run);
        }
        let group = self.groups.get(&(flow.mechanism(), class))?;
        if group.hangs >= CLASS_HANGS && !group.has_completed {
            return Some(Culprit::Class);
        }
        flow.gpus().find(|gpu| group.skipped_gpus.contains(gpu)).map(Culprit::Gpu)
    }
}

impl Group {
    fn points_to(&self, gpu: BusId) -> bool {
        let hung = self.unexplained.iter().filter(|hung| hung.gpus().contains(&gpu));
        let mut peers = hung.clone().flat_map(|hung| hung.gpus()).filter(|&peer| peer != gpu);
        hung.count() >= GPU_HANGS && !peers.all_equal()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::probe::live::plan::unordered_pairs;

    /// Simulates testing the pairs of one class. Returns the number of hangs, and the number of
    /// healthy pairs that were skipped.
    fn run(count: usize, hangs_on: impl Fn(usize, usize) -> bool) -> (usize, usize) {
        let id = |gpu: usize| format!("0000:{gpu:02x}:00.0").parse().unwrap();
        let (mut hangs, mut skipped) = (Hangs::default(), 0);
        for (from, to) in unordered_pairs(count).into_iter().flat_map(|[a, b]| [(a, b), (b, a)]) {
            let flow = Flow::between(id(from), id(to), Mechanism::InProcess);
            match (hangs.culprit(flow, RouteClass::Cpu), hangs_on(from, to)) {
                (Some(_), would_hang) => skipped += usize::from(!would_hang),
                (None, true) => hangs.note_hang(flow, RouteClass::Cpu),
                (None, false) => hangs.note_completed(flow, RouteClass::Cpu),
            }
        }
        (hangs.total, skipped)
    }

    proptest! {
        #![proptest_config(crate::util::testing::seeded(64))]

        #[test]
        fn one_bad_gpu_costs_three_hangs_and_no_healthy_pair(count in 3..17usize, bad in 0..16usize) {
            let bad = bad % count;
            prop_assert_eq!(run(count, |from, to| from == bad || to == bad), (GPU_HANGS, 0));
        }

        #[test]
        fn a_class_that_always_hangs_is_soon_skipped(count in 4..17usize) {
            prop_assert_eq!(run(count, |_, _| true).0, CLASS_HANGS);
        }
    }
}
