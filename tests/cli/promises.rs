//! What a release promised. The files in `fixtures/released` were made by that release, and nothing
//! here rewrites them, not even `UPDATE=1`.

use std::collections::BTreeSet;
use std::fs;

use gpu_topo::Snapshot;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::*;

/// Asserts that every value of a released file is in today's form of it, wherever a later format moved it.
fn assert_kept(old: &Value, at: &str, new: &Value) {
    if let Some(members) = old.as_object() {
        return members.iter().for_each(|(key, old)| assert_kept(old, &format!("{at}/{key}"), new));
    }
    let runs = |kind| Vec::from_iter(items(&new["runs"]).filter(move |run| run["kind"] == kind));
    match at.split('/').collect::<Vec<_>>()[1..] {
        ["version"] => {}

        ["live", "nccl", "library", key] => assert_eq!(new["live"]["nccl"][key], *old),
        ["live", "nccl", "ranks"] => {
            assert!(items(&runs("node")[0]["ranks"]).map(|rank| &rank["gpu"]).eq(items(old)));
        }
        ["live", "nccl", "runs"] => {
            for (old, run) in items(old).zip_eq(runs("node")) {
                let mut old = old.as_object().unwrap().clone();
                assert_eq!(
                    old.remove("setting").unwrap(),
                    *run.get("setting").unwrap_or(&json!({}))
                );
                items(&run["ranks"]).for_each(|rank| assert_rank_kept(&old.clone().into(), rank));
            }
        }
        ["cluster", "rounds"] => {
            let rounds = items(&new["runs"]).filter(|run| run["kind"] != "node");
            for (old, run) in items(old).zip_eq(rounds) {
                assert_eq!(old["partner"], run["kind"]["pair"]);
                items(&old["rails"])
                    .zip_eq(items(&run["ranks"]))
                    .for_each(|(a, b)| assert_rank_kept(a, b));
            }
        }
        ["messages"] => {
            for (old, line) in items(old).zip_eq(items(&runs("log")[0]["ranks"][0]["log_lines"])) {
                assert_eq!(line["text"], old["line"].as_str().unwrap_or(text(&old["words"])));
            }
        }
        // What each line means is held by the answers.
        ["kernel_log"] if old.is_array() => {
            for old in items(old) {
                let is_it = |one: &Value| {
                    ["function", "times", "line"]
                        .iter()
                        .all(|&key| old[key].is_null() || old[key] == one[key])
                };
                assert!(items(&new["kernel_log"]).any(is_it), "{old}");
            }
        }
        ["live", "gpus", gpu, "host_node"] => {
            assert_eq!(new["live"]["host_nodes"][gpu], *old, "{at}")
        }
        ["live", "gpus", gpu, "withdrawn", key] => {
            assert_eq!(new["live"]["withdrawn"][gpu][key], *old)
        }
        ["live", "gpus", from, ref path @ ..] => {
            let (to, mechanisms, within) = match *path {
                ["own", ref within @ ..] => (from, "in-process", within),
                ["host", ref within @ ..] => ("host", "in-process", within),
                ["peers", to, ref within @ ..] => (to, "in-process through-host", within),
                [mechanism, to, ref within @ ..] => (to, mechanism, within),
                _ => panic!("{at}"),
            };
            let record = items(&new["results"]).find(|record| {
                record["from"] == from
                    && record["to"] == to
                    && mechanisms.contains(text(&record["mechanism"]))
            });
            assert_eq!(
                record.unwrap()["outcome"].pointer(&format!("/{}", within.join("/"))),
                Some(old),
                "{at}"
            );
        }
        ["nvml", "gpus"] => {
            for (number, gpu) in items(old).enumerate() {
                assert_eq!(new["gpus"][number]["number"], number);
                assert_kept(gpu, &format!("/gpus/{number}"), new);
            }
        }
        ["gpus", number, "bus_id", ..] => {
            assert_eq!(new.pointer(&at.replace("bus_id", "function")), Some(old), "GPU{number}");
        }
        ["pci", id, list @ ("rdma" | "disks")] => {
            let all = items(&new[list.replace("rdma", "nics")]);
            let names = all.filter(|device| device["function"] == id).map(|device| &device["name"]);
            assert!(names.eq(items(old)), "{at}");
        }
        _ => assert_eq!(new.pointer(at), Some(old), "{at}"),
    }
}

/// A rank leaves out what is null or empty.
fn assert_rank_kept(old: &Value, rank: &Value) {
    for (key, old) in old.as_object().unwrap() {
        let new = match key.as_str() {
            "gb_per_s" => rank["bus_gb_per_s"].clone(),
            "said" if rank["log_lines"].is_array() => {
                items(&rank["log_lines"]).map(|line| line["text"].clone()).collect()
            }
            _ => rank[key].clone(),
        };
        assert!(new == *old || new.is_null() && *old == json!([]), "{key}: {old} became {new}");
    }
}

/// These files were saved by a release. Never edit one: add another for each new version.
#[test]
fn a_released_snapshot_opens_whole() {
    for path in fixtures("released", "json") {
        let old: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let loaded = Snapshot::load(&path).unwrap();
        assert_kept(&old, "", &serde_json::from_str(&loaded.to_json()).unwrap());
        assert_eq!(Snapshot::from_json(&loaded.to_json()).unwrap(), loaded);
    }
}

/// Answers of a release that were wrong, and what stands in their place. The PHB pairs of the first
/// machine have no peer access, so ACS on their root ports affects nothing. The soak had fewer PCIe
/// replays than a sound link may, and its log has a fatal error of a link.
const CORRECTED: [(&str, &str, Option<&str>); 3] = [
    ("v1-concurrent.json", "acs-redirect:note", None),
    ("v2-soak.json", "link-errors:warning", None),
    ("v2-soak.json", "kernel-reports:warning", Some("kernel-reports:fault")),
];

#[test]
fn a_released_snapshot_gives_the_answers_that_it_gave() {
    for path in fixtures("released", "json") {
        let answers = fs::read_to_string(path.with_extension("answers")).unwrap();
        let (status, expected) = answers.split_once('\n').unwrap();
        let status = status.strip_prefix("status ").unwrap().parse().unwrap();
        let run = topo("check --format json --from").arg(&path).gives(status);
        let (json, mut lines) = (run.json(), BTreeSet::from_iter(run.findings()));
        for (id, gpu) in json["gpus"].as_object().unwrap() {
            lines.insert(format!("{id} {}", text(&gpu["verdict"])));
        }
        for pair in items(&json["pairs"]) {
            let fields = ["from", "to", "label", "verdict"];
            lines.insert(fields.map(|field| pair[field].as_str().unwrap_or("?")).join(" "));
        }
        let corrected = |line| {
            let found =
                CORRECTED.iter().find(|&&(file, wrong, _)| path.ends_with(file) && wrong == line);
            found.map_or(Some(line), |&(.., right)| right)
        };
        let expected = expected.lines().filter_map(corrected).map(String::from).collect();
        assert_eq!(lines, expected, "{}", path.display());
    }
}

/// `check` gives the snapshot's own trials, and this file has every word that those can hold.
#[test]
fn the_results_in_a_check_keep_their_released_names() {
    let path = repository("tests/fixtures/released/v2-every-result.json");
    let old: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let json = topo("check --format json --from").arg(&path).gives(1).json();
    assert_eq!(json["soak"], old["live"]["soak"]);
    for pair in items(&json["pairs"]) {
        let (trials, to) = (&old["live"]["gpus"][text(&pair["from"])], text(&pair["to"]));
        assert_eq!(pair["test"], trials["peers"][to]);
        for mechanism in ["ipc", "export"] {
            assert_eq!(pair["across_processes"][mechanism]["test"], trials[mechanism][to]);
        }
    }
}

/// Every place in a value with its type, as `check.pairs[].label string`. A device's key is `*`.
fn add_places(value: &Value, at: &str, places: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(items) => {
            items.iter().for_each(|item| add_places(item, &format!("{at}[]"), places));
            "array"
        }
        Value::Object(members) => {
            for (key, member) in members {
                let is_id = key.contains(':') || key.starts_with("GPU") || at.ends_with(".nodes");
                add_places(member, &format!("{at}.{}", if is_id { "*" } else { key }), places);
            }
            "object"
        }
    };
    places.insert(format!("{at} {kind}"));
}

#[test]
fn every_promised_json_field_is_there_with_its_type() {
    let rig = Rig::named("dual-gpu-board", "fault 0 1 ones way=kernel-read\ngpu 2 processes=1");
    fs::copy(repository("tests/fixtures/pastes/escapes.txt"), rig.path("paste.txt")).unwrap();
    let cases = [
        ("matrix", "--example nvswitch", 0),
        ("check", "check --sysroot root --driver --save a.json", 1),
        ("check", "check --from tests/fixtures/released/v1-concurrent.json", 0),
        ("check", "check --example seven-gpu-acs --no-live", 0),
        ("path", "path --example nvswitch 0 4", 0),
        ("graph", "graph --example nvswitch", 0),
        ("graph", "graph --from a.json", 0),
        ("pick", "pick --example nvswitch 2", 0),
        ("nccl", "nccl --example nvswitch", 0),
        ("checks", "check a.json tests/fixtures/released/v1-faults.json", 1),
        ("check", "check tests/fixtures/released/v3-nccl.json", 1),
        ("check", "check tests/fixtures/released/v3-measured.json", 1),
        ("path", "path 0 1 --example seven-gpu-acs", 0),
        ("check", "check tests/fixtures/released/v4-job-log.json", 1),
        ("check", "check tests/fixtures/released/v4-nccl-tests.json", 0),
        (
            "checks",
            "check tests/fixtures/released/v3-node-0.json tests/fixtures/released/v3-node-1.json",
            1,
        ),
        ("compare", "compare --from a.json paste.txt", 1),
        ("diff", "diff --example nvswitch a.json", 1),
        ("fleet", "diff a.json a.json tests/fixtures/released/v1-faults.json Cargo.toml", 1),
    ];
    std::os::unix::fs::symlink(repository("tests"), rig.path("tests")).unwrap();
    let mut places = BTreeSet::new();
    for (name, arguments, status) in cases {
        let answer = rig.bare(&format!("{arguments} --format json")).gives(status).json();
        add_places(&answer, name, &mut places);
    }

    let promised =
        |file| fs::read_to_string(repository("tests/fixtures/released").join(file)).unwrap();
    let name = |place: &str| place.split(' ').next().unwrap().to_owned();
    let names: BTreeSet<String> = places.iter().map(|place| name(place)).collect();
    for field in promised("json-fields.txt").lines() {
        assert!(names.contains(field), "{field} is gone");
    }
    let types = ["json-types.txt", "json-types-v2.txt", "json-types-v3.txt", "json-types-v4.txt"];
    let types = types.map(promised).concat();
    let types: BTreeSet<String> = types.lines().map(String::from).collect();
    let typed: BTreeSet<String> = types.iter().map(|place| name(place)).collect();
    places.retain(|place| typed.contains(&name(place)));
    assert_eq!(Vec::from_iter(places.symmetric_difference(&types)), [""; 0]);
}
