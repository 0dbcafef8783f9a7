//! `topo diff`.

use std::fs;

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
        serde_json::json!([{ "what": "gpu", "devices": ["0000:31:00.0"], "before": "present", "after": "missing" }])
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
    other.live("diff -").fed(&good, 0).says("only one side could read acs.");
    other.sysfs("diff -").fed(&good, 0).says("nvlink");
    changed("", "", "driver visible=2-3").live("diff -").fed(&good, 0);
}

#[test]
fn a_fleet_is_grouped_and_an_unreadable_file_is_reported() {
    let rig = changed("", "", "");
    fs::create_dir(rig.path("fleet")).unwrap();
    let add = |names: &[&str], text: &str| {
        names
            .iter()
            .for_each(|name| fs::write(rig.path(format!("fleet/{name}.json")), text).unwrap())
    };
    // Those that could not read ACS are like the healthy ones, which together are the most.
    add(&["a", "b"], &snapshot(&rig));
    add(&["c", "d"], &snapshot(&changed("", "", "set reader=user")));
    rig.bare("diff fleet").gives(0).says("Odd nodes: 0 of 4.");
    add(&["cut"], "{\"format\": \"topo-snapshot\", ");
    rig.bare("diff fleet").gives(2).says("fleet/cut.json: the snapshot is cut off");

    add(&["x", "y", "z"], &snapshot(&changed("", "", "gpu 3 down=5")));
    add(&["w"], &snapshot(&changed("acs=0x0000", "acs=0x001d", "")));
    let run = rig.bare("diff fleet").gives(1);
    run.says("4 nodes, the largest group: a, b, c and d")
        .says("3 nodes: x, y and z nvlink: NV18 -> NV17")
        .says("1 node: w acs:");
    assert_eq!(rig.bare("diff fleet --format junit").gives(1).out.matches("<failure").count(), 5);
}
