//! Invariants of the advice, on random machines with random faults.

use std::collections::BTreeSet;

use itertools::Itertools;
use proptest::prelude::*;

use super::*;
use crate::snapshot::*;
use crate::topology::Topology;
use crate::util::testing::snapshot_of;

type Ends = (FunctionId, FunctionId);

/// A random tree, with an NVLink between the GPUs whose numbers are a pair of `links`.
fn machine(seed: u64, is_amd: bool, links: &[(usize, usize)]) -> Snapshot {
    let vendor = if is_amd { "set cpu-vendor=AuthenticAMD\n" } else { "" };
    let mut snapshot = snapshot_of(&(stand_in::random_machine(seed) + vendor));
    let ids = Topology::of_any(&snapshot).gpus().iter().map(|gpu| gpu.id).collect_vec();
    let gpu = |own: usize| {
        let is_linked = |&other: &usize| links.contains(&(own.min(other), own.max(other)));
        let bundle = |other: usize| Bundle {
            links: [other as u32].into_iter().collect(),
            state: LinkState::Up,
            remote: Remote::Gpu,
            address: Some(ids[other]),
        };
        let nvlinks = Fact::Known((0..ids.len()).filter(is_linked).map(bundle).collect());
        Gpu { function: Fact::Known(ids[own]), nvlinks, ..Gpu::default() }
    };
    snapshot.gpus = Fact::Known((0..ids.len()).map(gpu).collect());
    snapshot
}

/// The pairs whose memory NCCL maps under some settings: in the whole job, or in a communicator of
/// two or three of its GPUs.
fn touched(job: &Job<'_>, settings: &Settings) -> BTreeSet<Ends> {
    let parts = [2, 3].into_iter().flat_map(|size| job.gpus.iter().copied().combinations(size));
    let mut touched = BTreeSet::new();
    for gpus in parts.chain([job.gpus.clone()]) {
        for pair in pairs::predict(&job.machine, &gpus, settings) {
            if pair.transport == Transport::Peer {
                let owner = pair.relay.unwrap_or(pair.to);
                touched.extend([(pair.from.id, owner.id), (owner.id, pair.from.id)]);
            }
        }
    }
    touched
}

proptest! {
    #![proptest_config(crate::util::testing::seeded(48))]

    #[test]
    fn the_advice_avoids_every_failing_pair_and_no_higher_level_does(
        seed: u64,
        is_amd: bool,
        was_disabled: bool,
        links in prop::collection::vec((0..8usize, 0..8usize), 0..8),
        faults in prop::collection::vec((0..56usize, 0..3usize), 1..4),
    ) {
        let snapshot = machine(seed, is_amd, &links);
        let topology = Topology::new(&snapshot).unwrap();
        let mut job = Job::new(&topology, topology.gpus().iter().collect());
        if was_disabled {
            job.settings = job.settings.with(&[(Variable::P2pDisable, "1".into())]);
            job.pairs = job.pairs_under(&job.settings);
        }
        let fault = |&(pair, mechanism): &(usize, usize)| {
            (job.pairs[pair % job.pairs.len()].ids(), Mechanism::DIRECT[mechanism])
        };
        let faults = faults.iter().map(fault).collect_vec();
        let mut checked = snapshot.clone();
        for (pair, mechanism) in job.pairs.iter().cartesian_product(Mechanism::DIRECT) {
            let error = Failure::Error { code: None, message: String::new() };
            let fails = faults.contains(&(pair.ids(), mechanism));
            let delivery = if fails { Delivery::Failed(error) } else { Delivery::Ok };
            let outcome =
                Trial { ways: [(Way::KernelRead, delivery.into())].into(), ..Trial::default() };
            let (from, to) = (pair.from.id, Memory::Gpu(pair.to.id));
            checked.results.push(Record { from, to, mechanism, program: Program::Topo, outcome });
        }

        let advice = Advice::new(&job, &Topology::of_any(&checked));
        assert!(!advice.candidates.is_empty());
        for change in &advice.candidates {
            let advised = job.settings.with(&change.variables);
            let ruled_out =
                advised.cumem().map(|on| if on { Mechanism::Ipc } else { Mechanism::Export });
            let failing = faults.iter().filter(|&&(_, mechanism)| Some(mechanism) != ruled_out);
            let failing: BTreeSet<Ends> = failing.map(|&(ids, _)| ids).collect();
            let used = touched(&job, &advised);
            assert!(used.is_disjoint(&failing), "{change}");

            let limited = change.variables.iter().any(|(name, _)| *name != Variable::CumemEnable);
            assert_eq!(limited, !failing.is_empty(), "{change}");
            if !limited {
                continue;
            }
            let Some((level, _)) = advised.p2p_level() else { continue };
            for higher in PathType::LEVELS.into_iter().filter(|&other| other > level) {
                let more =
                    touched(&job, &job.settings.with(&change::level_variables(&job, higher)));
                let changes_nothing = higher == PathType::Nvb && more == used;
                assert!(changes_nothing || !more.is_disjoint(&failing), "{change} {higher}");
            }
        }
    }
}
