//! Invariants of the graph, on random machines.

use proptest::prelude::*;

use super::*;
use crate::snapshot::Parent;
use crate::util::testing::random_snapshot;

/// The labelling rule as the manual states it, on chains of bridges and with no graph.
fn reference_label(snapshot: &Snapshot, ids: [FunctionId; 2]) -> Label {
    let above = |id: FunctionId| snapshot.pci[&id].parent.get();
    let chain = |id| std::iter::successors(above(id), |parent| above(parent.bridge()?)).collect();
    let [a, b]: [Vec<Parent>; 2] = ids.map(chain);
    let shared = a.iter().filter(|parent| b.contains(parent)).count();
    let node = |chain: &[Parent]| {
        let Some(Parent::Host(host)) = chain.last() else { unreachable!() };
        let cpus = &snapshot.host_bridges[host].cpus;
        snapshot.numa.known().unwrap().values().position(|node| node.cpus == *cpus)
    };
    match shared {
        0 if node(&a).is_some() && node(&a) == node(&b) => Label::Node,
        0 => Label::Sys,
        1 => Label::Phb,
        _ if a.len().max(b.len()) - shared <= 1 => Label::Pix,
        _ => Label::Pxb,
    }
}

proptest! {
    #![proptest_config(crate::util::testing::seeded(48))]

    #[test]
    fn labels_are_symmetric_and_follow_the_rule(seed: u64) {
        let snapshot = random_snapshot(seed);
        let topology = Topology::new(&snapshot).unwrap();
        for a in topology.devices() {
            assert_eq!(topology.label(a, a), None);
            for b in topology.devices().iter().filter(|&b| b != a) {
                let expected = reference_label(&snapshot, [a, b].map(|d| d.id));
                assert_eq!(topology.label(a, b), Some(expected), "{a} {b}");
                assert_eq!(topology.label(b, a), Some(expected), "{b} {a}");
            }
        }
    }

    #[test]
    fn a_snapshot_survives_a_round_trip(seed: u64) {
        let snapshot = random_snapshot(seed);
        assert_eq!(Snapshot::from_json(&snapshot.to_json()).unwrap(), snapshot);
    }
}
