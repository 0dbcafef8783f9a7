//! `topo check` on a folder of nodes.

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;

use crate::nodes::Nodes;
use crate::support::*;

fn names(list: &serde_json::Value) -> BTreeSet<&str> {
    items(list).map(text).collect()
}

/// Those of the `health` machines that a strict check of each alone lets pass, for lack of an
/// owner who says how many GPUs there should be, or since they are broken only for `pick`.
const BROKEN_ONLY_TO_THEIR_OWNERS: [&str; 3] =
    ["broken-gpus-missing-from-nvml", "broken-nearest-pair-refused", "broken-parts-absent"];

#[test]
fn each_broken_machine_is_named_among_healthy_ones_and_no_other() {
    let fleet = Rig::named("nvswitch", "");
    fleet.add_nodes((0..100).map(|n| format!("node{n}")), &fleet.checked("--no-live"));
    let mut broken = BTreeSet::new();
    for path in fixtures("health", "txt") {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let description = fs::read_to_string(&path).unwrap();
        let flags = match &*name {
            "broken-nvml-times-out" => "--no-live --init-deadline 0.3",
            _ if description.contains("--bandwidth") => "--bandwidth",
            _ if description.contains("\nfault ") || description.contains("enable-error") => "",
            // The live test of every machine would take too long.
            _ => "--no-live",
        };
        fleet.add_nodes([&name], &Rig::new(&description).checked(flags));
        if name.starts_with("broken") && !BROKEN_ONLY_TO_THEIR_OWNERS.contains(&&*name) {
            broken.insert(name);
        }
    }
    let json = fleet.bare("check fleet --strict --format json").gives(1).json();
    let named = &names(&json["nodes"]["failed"]) | &names(&json["nodes"]["incomplete"]);
    assert_eq!(named, broken.iter().map(String::as_str).collect());

    let json = fleet.bare("check fleet --expect gpus=4 --format json").gives(1).json();
    let short = items(&json["findings"]).find(|found| found["code"] == "not-as-expected").unwrap();
    assert!(names(&short["nodes"]).contains("broken-gpus-missing-from-nvml"));
    assert!(names(&short["nodes"]).contains("broken-parts-absent"));
}

#[test]
fn the_status_is_the_worst_nodes_and_every_node_is_accounted_for() {
    let rig = plain(2, "");
    let check = |flags: &str, status| rig.bare(&format!("check fleet {flags}")).gives(status);
    rig.add_nodes(["a", "b"], &rig.checked(""));
    check("", 0).says("Of 2 nodes: 2 passed.");
    check("--no-live", 0).says("Of 2 nodes: 2 untested.");
    rig.add_nodes(["never"], &rig.checked("--no-live"));
    check("", 0).says("No fault found, but no data transfer was tested: never");
    rig.add_nodes(["busy"], &plain(2, "gpu 1 processes=1").checked(""));
    rig.add_nodes(["bare"], &plain(0, "").live("snapshot").gives(3).out);
    check("", 3)
        .says("Incomplete: bare and busy")
        .says("busy: GPU1 and 2 of 2 pairs could not be tested");
    check("--expect gpus=2", 1).says("Failed: bare");
    rig.add_nodes(["empty"], "");
    check("", 2).says("Cannot read fleet/empty.json:");

    rig.add_nodes(["x", "y"], &plain(2, "fault 0 1 ones").checked(""));
    rig.add_nodes(["z"], &plain(3, "fault 2 1 ones").checked(""));
    check("", 1)
        .says("Of 9 nodes: 3 failed, 1 unreadable, 2 incomplete, 1 untested and 2 passed.")
        .says("fault p2p-broken, on 3 nodes: x and y (GPU0-1); z (GPU1-2)");
    check("--allow p2p-broken", 2).says("fault p2p-broken (allowed), on 3 nodes");
    check("--format line", 1).says("topo: p2p-broken on x, y and z: Of 9 nodes");
    assert_eq!(check("--format junit", 1).out.matches("<failure").count(), 4);
    assert_eq!(
        check("--format json", 1).json()["nodes"],
        json!({
            "failed": ["x", "y", "z"],
            "not-checked": ["empty"],
            "incomplete": ["bare", "busy"],
            "untested": ["never"],
            "passed": ["a", "b"],
        })
    );
}

#[test]
fn faults_come_before_warnings_which_fail_only_a_strict_check() {
    let rig = plain(2, "");
    rig.add_nodes(["a", "b"], &Rig::named("nvswitch", "gpu 3 down=5").checked("--no-live"));
    rig.bare("check fleet").gives(0).says("warning nvlink-down, on 2 nodes: a and b (GPU3)");
    rig.bare("check fleet --strict").gives(1).says("Failed: a and b");
    rig.add_nodes(["c"], &plain(2, "gpu 1 lost=yes").checked("--no-live"));
    let findings = rig.bare("check fleet --strict --format json").gives(1).findings();
    assert_eq!(findings[..2], ["gpu-lost:fault", "nvlink-down:warning"]);
}

#[test]
fn any_file_that_from_takes_is_a_node() {
    let rig = Rig::named("nvswitch", "");
    rig.add_nodes(["a", "b"], &rig.live("snapshot").gives(0).out);
    fs::write(rig.path("fleet/a.txt"), rig.live("-m").gives(0).out).unwrap();
    fs::write(rig.path("fleet/.hidden"), "").unwrap();
    let json = rig.bare("check fleet --format json").gives(0).json();
    assert_eq!(json["nodes"]["untested"], json!(["a.json", "a.txt", "b.json"]));
    rig.bare("check fleet/a.json fleet/a.txt").gives(0).says("fleet/a.json and fleet/a.txt");
    assert_eq!(
        rig.bare("check fleet/a.txt").gives(0).out,
        rig.bare("check --from fleet/a.txt").gives(0).out
    );

    // The matrix has no bus ids, so its devices are matched by their places.
    rig.bare("diff fleet/a.json fleet/a.txt").gives(0);
    rig.bare("diff fleet").gives(3).says("1 node could not be fully compared: a.txt");
    let down = Rig::named("nvswitch", "gpu 3 down=5").live("-m").gives(0).out;
    rig.bare("diff fleet/a.json -").fed(down, 1).says("nvlink: NV18 -> NV17 for GPU0-GPU3");
}

#[test]
fn what_cannot_apply_to_files_is_refused() {
    let rig = plain(1, "");
    fs::create_dir(rig.path("nothing")).unwrap();
    rig.add_nodes(["a"], &rig.checked(""));
    rig.bare("check nothing").gives(2).warns("nothing contains no files");
    rig.bare("check fleet --example nvswitch").gives(2).warns("but not both");
    rig.bare("check fleet --save all.json").gives(2).warns("--save");
}

#[test]
fn the_number_of_cores_changes_nothing() {
    let rig = plain(1, "");
    rig.add_nodes(0..300, &rig.checked(""));
    rig.add_nodes([7, 150, 299], &plain(1, "fault 0 host ones").checked(""));
    for command in ["check fleet --format json", "diff fleet --format json"] {
        let on = |cores: &str| rig.bare(command).env("RAYON_NUM_THREADS", cores).gives(1).out;
        assert_eq!(on("1"), on("40"));
    }
}
