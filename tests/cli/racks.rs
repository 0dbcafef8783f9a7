//! What shows only among the nodes of a fleet: NVLink domains, their number, and their folders.

use std::fs;

use serde_json::json;

use crate::nodes::Nodes;
use crate::support::*;

fn tray(cluster: u32, clique: u32) -> Rig {
    plain(
        4,
        &format!("nvswitch 0-3 links=18 address=none\ngpu 0-3 cluster={cluster} clique={clique}"),
    )
}

/// Seventeen trays of one rack, and one more.
fn rack(last: &Rig) -> Rig {
    let fleet = tray(7, 1);
    fleet.add_nodes((1..18).map(|n| format!("tray{n}")), &fleet.checked("--no-live"));
    fleet.add_nodes(["tray18"], &last.checked("--no-live"));
    fleet
}

#[test]
fn whole_racks_are_listed_and_none_is_odd() {
    let fleet = rack(&tray(7, 1));
    fleet.bare("check fleet --strict --expect nodes=18,domain=72").gives(0).says(
        "NVLink domain of 72 GPUs on 18 nodes: clique 1 of 00000000-0000-0000-0000-000000000007",
    );
    fleet.add_nodes((1..=18).map(|n| format!("other{n}")), &tray(8, 1).checked("--no-live"));
    fleet.bare("diff fleet").gives(0);
    fleet.bare("diff fleet/tray1.json fleet/other1.json").gives(0);
    let json = fleet.bare("check fleet --strict --expect domain=72 --format json").gives(0).json();
    assert_eq!(items(&json["domains"]).map(|domain| &domain["gpus"]).collect::<Vec<_>>(), [72, 72]);
    for format in ["table", "json", "junit", "line"] {
        fleet
            .bare(&format!("check fleet --expect nodes=37 --format {format}"))
            .gives(1)
            .says("36 nodes, not 37");
    }
    fleet.bare("check fleet/tray1.json --expect nodes=1").gives(3);
}

#[test]
fn a_tray_that_is_apart_from_its_rack_is_named() {
    for (cluster, clique) in [(7, 2), (9, 1), (0, 0)] {
        let fleet = rack(&tray(cluster, clique));
        let json = fleet.bare("diff fleet --format json").gives(1).json();
        assert_eq!(json["groups"][1]["nodes"], json!(["tray18"]));
        assert_eq!(json["groups"][1]["differences"][0]["what"], "nvlink-domain");
        fleet.bare("check fleet --strict").gives(1).says("fabric-split, on 1 node: tray18");
        fleet.bare("check fleet --expect domain=72").gives(1).says("has 68 GPUs, not 72");
        fleet.bare("diff fleet/tray1.json fleet/tray18.json").gives(i32::from(cluster != 9));
    }
}

#[test]
fn boards_whose_nvlink_stays_within_them_are_no_rack() {
    let fleet = tray(0, 0);
    fleet.add_nodes(["a", "b", "c"], &fleet.checked("--no-live"));
    assert!(!fleet.bare("check fleet --strict --expect domain=4").gives(0).out.contains("domain"));
}

#[test]
fn a_tray_without_an_imex_channel_is_named() {
    let last = tray(7, 1);
    let channels = last.root().join("dev/nvidia-caps-imex-channels");
    fs::create_dir_all(&channels).unwrap();
    rack(&last).bare("check fleet --strict").gives(1).says("no-imex-channel, on 1 node: tray18");
    fs::write(channels.join("channel0"), "").unwrap();
    rack(&last).bare("check fleet --strict").gives(0);
}

#[test]
fn a_subfolder_is_read_or_named() {
    let fleet = plain(2, "");
    fleet.add_nodes(["a", "b"], &fleet.checked(""));
    fs::create_dir(fleet.path("fleet/rack2")).unwrap();
    fleet.add_nodes(["rack2/a"], &plain(2, "fault 0 1 ones").checked(""));
    std::os::unix::fs::symlink(".", fleet.path("fleet/loop")).unwrap();
    fleet.bare("check fleet").gives(1).says("Failed: rack2/a").says("Cannot read fleet/loop");
}

#[test]
fn the_parts_of_one_machine_get_a_hint() {
    let rig = plain(2, "");
    fs::write(rig.path("matrix.txt"), rig.live("-m").gives(0).out).unwrap();
    fs::write(rig.path("p2p.txt"), rig.live("-p2p r").gives(0).out).unwrap();
    rig.bare("check matrix.txt p2p.txt")
        .gives(0)
        .says("parts of one machine")
        .says("--from A --from B");
    assert!(!rig.bare("check matrix.txt matrix.txt").gives(0).out.contains("parts of"));
}
