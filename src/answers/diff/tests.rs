//! The invariants of matching: a different address alone is no difference, and swapping the two
//! sides changes nothing.

use std::collections::BTreeMap;
use std::iter;

use proptest::prelude::*;

use super::{ChangedFact, Changes, Topic};
use crate::Topology;
use crate::snapshot::{BusId, HostId, Parent, RootBus, Snapshot};
use crate::util::testing::random_snapshot;

fn changes(before: &Snapshot, after: &Snapshot) -> Vec<ChangedFact> {
    let sides = [before, after].map(Topology::of_any);
    Changes::new(sides.each_ref().map(|side| (String::new(), side))).changes
}

/// The machine as a cloud may show it: each host bridge in a domain of its own, in any order.
fn in_other_domains(snapshot: &Snapshot, domains: &[u32]) -> Snapshot {
    let domain_of: BTreeMap<HostId, u32> =
        snapshot.host_bridges.keys().copied().zip(domains.iter().copied()).collect();
    let mut renamed = BTreeMap::new();
    for (&id, function) in &snapshot.pci {
        let above = |parent: &Parent| snapshot.pci[&parent.bridge()?].parent.get();
        let top = iter::successors(function.parent.get(), above).last();
        let Some(Parent::Host(host @ HostId::Bus(root))) = top else { panic!("{id} has no root") };
        let (domain, old) = (domain_of[&host], id.address().unwrap());
        let new = BusId { bus: RootBus { domain, ..old.bus }, ..old };
        renamed.insert(old.to_string(), new.to_string());
        renamed.insert(root.to_string(), RootBus { domain, ..root }.to_string());
    }
    let text = snapshot.to_json();
    let words = text.split('"').map(|word| renamed.get(word).map_or(word, String::as_str));
    Snapshot::from_json(&Vec::from_iter(words).join("\"")).unwrap()
}

fn domains() -> impl Strategy<Value = Vec<u32>> {
    Just(Vec::from_iter(1..=16)).prop_shuffle()
}

proptest! {
    #![proptest_config(crate::util::testing::seeded(8))]

    #[test]
    fn other_domains_make_no_difference(seed: u64, ours in domains(), theirs in domains()) {
        let examples = Snapshot::examples().map(|(name, _)| Snapshot::example(name).unwrap());
        for machine in examples.chain([random_snapshot(seed)]) {
            let [a, b] = [&ours, &theirs].map(|domains| in_other_domains(&machine, domains));
            let changes = changes(&a, &b);
            assert!(changes.is_empty(), "{changes:?}");
        }
    }

    #[test]
    fn a_narrow_link_is_found_at_its_own_address(domains in domains(), gpu in 0..8usize) {
        let good = Snapshot::example("nvswitch").unwrap();
        let mut bad = in_other_domains(&good, &domains);
        let id = bad.gpus.items()[gpu].function.get().unwrap();
        let link = bad.pci.get_mut(&id).unwrap().link.known_mut().unwrap();
        link.current.width = 4;
        link.loaded.iter_mut().for_each(|loaded| loaded.width = 4);
        let [change] = &changes(&good, &bad)[..] else { panic!("{:?}", changes(&good, &bad)) };
        assert_eq!((change.topic, change.functions[0].id), (Topic::LinkWidth, id));
    }

    #[test]
    fn both_directions_find_as_much(seeds: [u64; 2], domains in domains()) {
        let [a, b] = seeds.map(random_snapshot);
        for b in [in_other_domains(&b, &domains), b] {
            assert_eq!(changes(&a, &b).len(), changes(&b, &a).len());
        }
    }
}
