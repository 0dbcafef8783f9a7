//! `topo diff`.

use std::fs;

use serde_json::{Value, json};

use crate::nodes::Nodes;
use crate::support::*;

/// The NVSwitch machine, with the first `old` in its description made `new`, and further lines.
fn changed(old: &str, new: &str, extra: &str) -> Rig {
    let description = stand_in::description("nvswitch");
    assert!(description.contains(old));
    Rig::new(&format!("{}\n{extra}\n", description.replacen(old, new, 1)))
}

fn snapshot(rig: &Rig) -> String {
    rig.live("snapshot").gives(0).out
}

#[test]
fn each_kind_of_change_is_found() {
    let good = snapshot(&changed("", "", ""));
    let nic = "0000:19:00.0 nic rdma=mlx5_0 max=gen5x16";
    let cases = [
        (
            changed(nic, "0000:19:00.0 other", ""),
            "nic: present -> missing for mlx5_0 (0000:19:00.0)",
        ),
        (changed("", "", "gpu 3 down=5"), "nvlink: NV18 -> NV17 for GPU0-GPU3, GPU1-GPU3"),
        (changed(nic, &format!("{nic} link=gen5x8"), ""), "link-width: x16 -> x8 for mlx5_0"),
        (changed(nic, &format!("{nic} link=gen3x16"), ""), "Gen5 -> Gen3 for mlx5_0"),
        (changed(nic, &format!("{nic} port=down"), ""), "nic-port: up -> down for mlx5_0"),
        (changed(nic, &format!("{nic} gbps=25"), ""), "-> 25 Gb/s for mlx5_0"),
        (changed("acs=0x0000", "acs=0x001d", ""), "acs: 0x0000 -> 0x001d for 0000:17:00.0"),
        (changed("", "", "set iommu=DMA"), "iommu: identity -> DMA"),
        (changed("", "", "driver version=590.1"), "driver: 580.178.04 -> 590.1"),
        (changed("", "", "gpu 7 lost=yes"), "state: answering -> lost for GPU7"),
    ];
    for (rig, expected) in cases {
        rig.live("diff -").fed(&good, 1).says(expected);
    }
    let run = plain(2, "").live("diff - --format json").fed(snapshot(&plain(3, "")), 1);
    assert_eq!(
        run.json()["differences"],
        json!([{ "what": "gpu", "devices": ["0000:31:00.0"], "before": "present", "after": "missing" }])
    );
    plain(0, "").live("diff -").fed(snapshot(&plain(1, "")), 1).says("gpu: present -> missing");
}

#[test]
fn a_changed_verdict_is_found() {
    let rig = plain(2, "fault 1 0 ones");
    plain(2, "").live(CHECK).arg("--save").arg(rig.path("good.json")).gives(0);
    rig.live(&format!("{CHECK} --save bad.json")).gives(1);
    rig.bare("diff good.json bad.json").gives(1).says("verdict: ok -> broken for GPU1-GPU0");
    rig.live("diff good.json").gives(0);
}

#[test]
fn identity_idle_speed_and_what_one_side_cannot_read_are_no_differences() {
    let good = snapshot(&changed("", "", "set hostname=one")).replace("GPU-", "GPU-0");
    let other = changed("link=gen1x16", "link=gen3x16", "set hostname=two reader=user");
    other
        .live("diff -")
        .fed(&good, 3)
        .says("only one of the two has data on acs.")
        .warns("ACS needs root");
    // What the known-good snapshot lacks, or what the user has ruled out, hides no change.
    changed("", "", "").live("diff -").fed(snapshot(&other), 0).says("has data on acs.");
    changed("", "", "").sysfs("diff -").fed(&good, 0).says("nvlink");
    changed("", "", "driver visible=2-3").live("diff -").fed(&good, 3).warns("state, model");
}

#[test]
fn a_fleet_is_grouped_and_an_unreadable_file_is_reported() {
    let rig = changed("", "", "");
    // Those that could not read ACS are like the healthy ones, which together are the most.
    rig.add_nodes(["a", "b"], &snapshot(&rig));
    rig.add_nodes(["c", "d"], &snapshot(&changed("", "", "set reader=user")));
    rig.bare("diff fleet")
        .gives(0)
        .says("Nodes that differ from the largest group: 0 of 4.")
        .says("Not compared: acs on 2 nodes.");
    rig.add_nodes(["cut"], "{\"format\": \"topo-snapshot\", ");
    rig.bare("diff fleet").gives(2).says("fleet/cut.json: the snapshot is cut off");

    rig.add_nodes(["x", "y", "z"], &snapshot(&changed("", "", "gpu 3 down=5")));
    rig.add_nodes(["w"], &snapshot(&changed("acs=0x0000", "acs=0x001d", "")));
    let run = rig.bare("diff fleet").gives(1);
    run.says("4 nodes, the largest group: a, b, c and d")
        .says("3 nodes: x, y and z nvlinks-up: 18 -> 17 for GPU3 (0000:5c:00.0) nvlink: NV18")
        .says("1 node: w acs:");
    assert_eq!(rig.bare("diff fleet --format junit").gives(1).out.matches("<failure").count(), 5);
}

#[test]
fn a_gpu_that_nvml_hides_keeps_its_sysfs_facts() {
    let good = snapshot(&changed("", "", ""));
    let hidden = changed("link=gen1x16 bar1", "link=gen1x4 bar1", "driver visible=2-3");
    hidden.live("diff -").fed(good, 1).says("link-width: x16 -> x4 for GPU0 (0000:18:00.0)");
}

#[test]
fn a_failed_driver_is_no_pass_in_either_direction() {
    let rig = plain(2, "driver init-error=18");
    fs::write(rig.path("good.json"), snapshot(&plain(2, ""))).unwrap();
    fs::write(rig.path("dead.json"), snapshot(&rig)).unwrap();
    for files in ["good.json dead.json", "dead.json good.json"] {
        rig.bare(&format!("diff {files}")).gives(3).says("could not be compared in full");
    }
}

#[test]
fn a_missing_card_is_named_although_the_next_took_its_address() {
    let machine = |ports: &[u8]| {
        let mut text = "package 0 cpus=0-3\nnode 0 cpus=0-3\nroot 0000:00 node=0\n".to_owned();
        for (port, bus) in ports.iter().zip(1..) {
            text += &format!("  0000:00:0{port}.0 root-port\n    0000:0{bus}:00.0 gpu\n");
        }
        Rig::new(&text)
    };
    let run = machine(&[2, 3]).live("diff -").fed(snapshot(&machine(&[1, 2, 3])), 1);
    run.says("1 difference").says("gpu: present -> missing for GPU0 (0000:01:00.0)");
}

/// A cloud's guest, whose GPUs each have a domain. The first two lie on NUMA node 0.
fn guest(domains: &[u32], narrow: Option<u32>) -> String {
    let mut text =
        "set virtual=yes\npackage 0 cpus=0-7\nnode 0 cpus=0-3\nnode 1 cpus=4-7\n".to_owned();
    for (n, &domain) in domains.iter().enumerate() {
        let width = if narrow == Some(domain) { 4 } else { 16 };
        text += &format!("root {domain:04x}:00 node={}\n", n / 2);
        text += &format!("  {domain:04x}:00:00.0 gpu max=gen4x16 link=gen4x{width}\n");
    }
    snapshot(&Rig::new(&text))
}

#[test]
fn equal_guests_are_alike_whatever_their_domains() {
    let rig = plain(0, "");
    rig.add_nodes(["a"], &guest(&[1, 2, 3, 4], None));
    rig.add_nodes(["b"], &guest(&[0xb5d5, 0x17, 0x9000, 2], None));
    rig.add_nodes(["c"], &guest(&[2, 3, 4, 5], None));
    rig.bare("diff fleet").gives(0).says("Nodes that differ from the largest group: 0 of 3.");
    rig.add_nodes(["narrow"], &guest(&[0xa, 0xb, 0xc, 0xd], Some(0xc)));
    rig.add_nodes(["short"], &guest(&[0x11, 0x12, 0x13], None));
    let run = rig.bare("diff fleet").gives(1);
    run.says("Nodes that differ from the largest group: 2 of 5.")
        .says("1 node: narrow link-width: x16 -> x4 for GPU2 (000c:00:00.0) 1 node: short")
        .says("short gpu: present -> missing for GPU3 (0004:00:00.0)");
}

#[test]
fn a_node_that_could_not_be_compared_is_set_apart() {
    let rig = plain(2, "");
    rig.add_nodes(["a", "b", "c", "d"], &rig.checked(""));
    rig.add_nodes(["dead"], &plain(2, "driver init-error=18 cuda-error=803").checked(""));
    rig.add_nodes(["hidden"], &plain(2, "driver visible=0").checked(""));
    rig.add_nodes(["untested"], &snapshot(&rig));
    let run = rig.bare("diff fleet --format json").gives(3).json();
    assert_eq!(run["groups"], json!([{ "nodes": ["a", "b", "c", "d"], "differences": [] }]));
    let apart = items(&run["set_apart"]).map(|apart| json!([apart["reason"], apart["nodes"][0]]));
    assert_eq!(
        apart.collect::<Value>(),
        json!([["driver-failed", "dead"], ["driver-unread", "hidden"], ["untested", "untested"]])
    );
    rig.bare("diff fleet")
        .gives(3)
        .says("Nodes that differ from the largest group: 0 of 7; not fully compared: 3.");
    assert_eq!(rig.bare("diff fleet --format junit").gives(3).out.matches("<skipped").count(), 3);
}

#[test]
fn nodes_that_are_broken_alike_are_not_called_healthy() {
    let rig = plain(2, "fault 0 1 ones");
    rig.add_nodes(["a", "b", "c"], &rig.checked(""));
    rig.bare("diff fleet").gives(0).says("match each other, but are not healthy");
}

#[test]
fn a_rate_far_under_the_fleets_is_a_difference() {
    let timed = |gbps: u32| cacheless(2, &format!("gpu 1 host-gbps={gbps}")).checked("--bandwidth");
    let rig = plain(0, "");
    // The slow ones come first, and there are more nodes than make the fleet's rate.
    rig.add_nodes((0..40).map(|n| format!("a{n}")), &timed(5));
    rig.add_nodes((0..60).map(|n| format!("b{n}")), &timed(25));
    rig.add_nodes((0..30).map(|n| format!("c{n}")), &timed(20));
    let run = rig.bare("diff fleet").gives(1);
    run.says("Nodes that differ from the largest group: 40 of 130.")
        .says("-> 5.0 GB/s for GPU1-host");
    for (files, status) in [("a0 b0", 1), ("b0 a0", 1), ("b0 c0", 0), ("c0 b0", 0)] {
        let files = files.split(' ').map(|name| format!("fleet/{name}.json"));
        rig.bare("diff").args(files).gives(status);
    }
}
