//! Saving and loading.

use std::fs;

use gpu_topo::Snapshot;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn anonymous_leaves_out_what_identifies_the_machine() {
    let rig = Rig::named("nvswitch", "set hostname=secret-host");
    let full = rig.live("snapshot").gives(0).json();
    let anonymous = rig.live("snapshot --anonymous").gives(0).out;
    let gpu = &full["gpus"][3];
    for secret in [&full["host"]["name"], &gpu["uuid"], &gpu["serial"]] {
        assert!(!anonymous.contains(text(secret)));
    }
    assert_eq!(topo("--from - -m").fed(anonymous, 0).out, rig.live("-m").gives(0).out);
}

#[test]
fn a_bad_snapshot_is_refused_with_its_cause() {
    let good = topo("--example cube-mesh snapshot").gives(0);
    let with = |pointer: &str, value: Value| {
        let mut snapshot = good.json();
        *snapshot.pointer_mut(pointer).unwrap() = value;
        snapshot.to_string()
    };
    let cases = [
        (good.out[..good.out.len() / 2].into(), "cut off at line"),
        (good.out[..15].into(), "cut off"),
        (String::new(), "empty"),
        (r#"{"name": "something else"}"#.into(), "\"format\" is not"),
        (good.out.repeat(2), "several snapshots"),
        (with("/version", json!(5)).replace("\"numa\"", "\"new\""), "format version 5"),
        (good.out.replace("\"kernel\"", "\"kernal\""), "unknown field `kernal`"),
        (with("/pci/0000:00:16.0/parent", json!("0000:77:00.0")), "not listed"),
        (with("/pci/0000:00:16.0/parent", json!("0000:00:16.0")), "form a loop"),
        (with("/pci/0000:00:16.0/link/max", json!("Gen9 x16")), "not a link"),
        (with("/gpus/1/function", json!("0000:00:16.0")), "two GPUs have the address"),
        (with("/gpus/1/nvlinks/0/links", json!("0-4000000000")), "cannot have the NVLinks"),
        (with("/numa/0/distances", json!([10, 20])), "one distance for each node"),
        (with("/selected", json!([])), "selects no GPU"),
        (with("/selected", json!(["0000:77:00.0"])), "not one of its GPUs"),
    ];
    for (input, cause) in cases {
        assert_eq!(topo("--from -").fed(input, 2).warns(cause).out, "");
    }
}

#[test]
fn input_past_the_limit_is_refused_even_from_an_endless_pipe() {
    topo("--from /dev/zero").gives(2).warns("limit of 64 MiB");
    let output = topo("--from -").stdin(fs::File::open("/dev/zero").unwrap()).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
}

#[test]
fn an_answer_about_too_many_pairs_is_refused_and_the_snapshot_still_opens() {
    let mut snapshot = topo("--example nvswitch snapshot").gives(0).json();
    let nic = |n| json!({ "function": "0000:19:00.0", "name": format!("mlx5_{n}") });
    snapshot["nics"] = (0..4000).map(nic).collect();
    for command in ["--format json", "check", "pick 2"] {
        topo(&format!("--from - {command}"))
            .fed(snapshot.to_string(), 2)
            .warns("2048 GPUs and NICs together");
    }
    topo("--from - tree").fed(snapshot.to_string(), 0).says("mlx5_3999");
}

#[test]
fn a_snapshot_tells_where_it_came_from_and_when() {
    let origin = &plain(1, "").live("snapshot").gives(0).json()["origin"];
    assert_eq!(origin["sources"], json!(["sysroot", "drivers"]));
    let taken = humantime::parse_rfc3339(text(&origin["taken"])).unwrap();
    assert!(taken.elapsed().unwrap().as_secs() < 600);
}

/// Every scalar in a value, as a JSON pointer.
fn leaves(value: &Value, at: &str) -> Vec<String> {
    match value {
        Value::Object(members) => members
            .iter()
            .flat_map(|(key, member)| leaves(member, &format!("{at}/{key}")))
            .collect(),
        Value::Array(members) => members
            .iter()
            .enumerate()
            .flat_map(|(n, member)| leaves(member, &format!("{at}/{n}")))
            .collect(),
        _ => vec![at.into()],
    }
}

proptest! {
    #![proptest_config(seeded(10))]

    #[test]
    fn a_replay_gives_the_live_answer(seed: u64) {
        let rig = Rig::new(&stand_in::random_machine(seed));
        let saved = rig.live("snapshot").gives(0).out;
        assert_eq!(topo("--from - snapshot").fed(&saved, 0).out, saved);
        for command in ["", "-m", "-mp", "-nvme", "-p2p a", "tree --all", "graph", "pick 2"] {
            assert_eq!(topo(&format!("--from - {command}")).fed(&saved, 0).out, rig.live(command).gives(0).out, "{command}");
        }
    }

    /// Facts are made missing, or are swapped for others of the same name.
    #[test]
    fn no_damage_to_a_snapshot_causes_a_panic(picks in prop::collection::vec(any::<[prop::sample::Index; 2]>(), 60)) {
        let original = topo("--example dual-gpu-board snapshot").gives(0).json();
        let (leaves, mut snapshot) = (leaves(&original, ""), original.clone());
        for [target, source] in picks {
            let target = target.get(&leaves);
            let alike = leaves.iter().filter(|leaf| leaf.rsplit('/').next() == target.rsplit('/').next());
            let mut values: Vec<Value> = alike.map(|leaf| original.pointer(leaf).unwrap().clone()).collect();
            values.extend(std::iter::repeat_n(json!({ "missing": "absent" }), values.len()));
            let mut damaged = snapshot.clone();
            *damaged.pointer_mut(target).unwrap() = source.get(&values).clone();
            if Snapshot::from_json(&damaged.to_string()).is_ok() {
                snapshot = damaged;
            }
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, snapshot.to_string()).unwrap();
        for command in ["", "-m -nvme", "check", "tree --all", "graph --all", "path 0 2", "pick 2", "diff data/examples/two-io-hubs.json"] {
            let output = topo(command).arg("--from").arg(file.path()).output().unwrap();
            assert!(matches!(output.status.code(), Some(0..=3)), "{command}: {output:?}");
        }
    }
}
