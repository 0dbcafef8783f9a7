//! Tests that removing a fact from a snapshot never makes topo report a different value for it.

use std::collections::BTreeSet;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::Snapshot;
use crate::Topology;
use crate::answers::check::{Report, Severity};
use crate::answers::diff::Changes;
use crate::util::testing::random_snapshot;

/// Every place in a value, as a JSON pointer.
fn places(value: &Value, at: &str) -> Vec<String> {
    let below: Vec<(String, &Value)> = match value {
        Value::Object(members) => members.iter().map(|(key, value)| (key.clone(), value)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().map(|(n, item)| (n.to_string(), item)).collect()
        }
        _ => Vec::new(),
    };
    let below = below.into_iter().flat_map(|(key, value)| places(value, &format!("{at}/{key}")));
    below.chain([at.into()]).collect()
}

fn faults(topology: &Topology<'_>) -> BTreeSet<&'static str> {
    let report = Report::new(topology);
    let faults = report.findings().iter().filter(|finding| finding.severity() == Severity::Fault);
    faults.map(|fault| fault.code()).collect()
}

/// Removes facts one after another. Each pick first chooses a kind of fact, so that the few facts
/// about the whole machine are removed as often as the many about its PCI functions.
fn assert_nothing_is_invented(whole: &Snapshot, picks: &[[prop::sample::Index; 2]]) {
    let (known, mut file) = (Topology::of_any(whole), json!(whole));
    let all = places(&file, "");
    let kind = |place: &str| {
        place.split('/').filter(|part| !part.contains(char::is_numeric)).collect::<String>()
    };
    let kinds = Vec::from_iter(all.iter().map(|place| kind(place)).collect::<BTreeSet<String>>());
    let known_faults = faults(&known);
    for [which_kind, which] in picks {
        let alike =
            Vec::from_iter(all.iter().filter(|place| kind(place) == *which_kind.get(&kinds)));
        let (place, mut thinned) = (which.get(&alike), file.clone());
        let Some(fact) = thinned.pointer_mut(place) else { continue };
        *fact = json!({ "missing": "not-collected" });
        // The snapshot does not parse if the replaced value was not a `Fact`, so skip that pick.
        let Ok(snapshot) = Snapshot::from_json(&thinned.to_string()) else { continue };
        file = thinned;

        let less = Topology::of_any(&snapshot);
        let original = |id| known.devices().iter().find(|device| device.id == id);
        for (a, b) in
            itertools::iproduct!(less.devices(), less.devices()).filter(|(a, b)| a.id < b.id)
        {
            if let (Some(labels), Some(old_a), Some(old_b)) =
                (less.pcie_labels(a, b), original(a.id), original(b.id))
            {
                let label = known.pcie_label(old_a, old_b).unwrap();
                assert!(
                    labels.iter().any(|possible| possible == label),
                    "{place}: {a} {b} is {labels}"
                );
            }
        }
        assert!(faults(&less).is_subset(&known_faults), "{place}");
        for sides in [[&known, &less], [&less, &known]] {
            let changes = Changes::new(sides.map(|side| (String::new(), side))).changes;
            assert!(changes.is_empty(), "{place}: {changes:?}");
        }
    }
}

proptest! {
    #![proptest_config(crate::util::testing::seeded(12))]

    #[test]
    fn taking_out_a_fact_changes_no_label_and_adds_no_fault_or_difference(
        seed: u64,
        example in prop::sample::select(Vec::from_iter(Snapshot::examples().map(|(name, _)| name))),
        picks in prop::collection::vec(any::<[prop::sample::Index; 2]>(), 25),
    ) {
        assert_nothing_is_invented(&random_snapshot(seed), &picks);
        assert_nothing_is_invented(&Snapshot::example(example).unwrap(), &picks);
    }
}
