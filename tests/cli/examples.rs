//! The modelled examples are what the product gives against the stand-ins. `UPDATE=1` remakes them.

use gpu_topo::Snapshot;
use serde_json::{Value, json};

use crate::support::*;

pub(crate) const MODELLED: [&str; 5] =
    ["seven-gpu-acs", "cube-mesh", "two-io-hubs", "dual-gpu-board", "nvswitch"];

/// Blanks what depends on the run's random seed and time, or on the machine that runs the test.
fn settle(value: &mut Value) {
    value.as_array_mut().into_iter().flatten().for_each(settle);
    for (key, member) in value.as_object_mut().into_iter().flatten() {
        match key.as_str() {
            "taken" => *member = json!({ "missing": "not-collected" }),
            "host_nodes" => *member = json!({}),
            "wrong" => {
                let expected = 0x5a5a_5a5a_u32;
                member["expected"] = expected.into();
                if member["shape"] == "untouched" {
                    member["found"] = (!expected).into();
                }
            }
            _ => settle(member),
        }
    }
}

#[test]
fn the_modelled_examples_are_current() {
    for name in MODELLED {
        let rig = Rig::named(name, "");
        rig.live("check --buffer-size 256K --save saved.json")
            .gives((name == "seven-gpu-acs").into());
        assert_eq!(rig.violations(), [""; 0]);

        let mut saved: Value =
            serde_json::from_slice(&std::fs::read(rig.path("saved.json")).unwrap()).unwrap();
        saved["modelled"] = true.into();
        settle(&mut saved);
        let snapshot = Snapshot::from_json(&saved.to_string()).unwrap();
        stand_in::assert_current(
            repository(format!("data/examples/{name}.json")),
            &snapshot.to_json(),
        );
    }
}
