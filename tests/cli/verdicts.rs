//! Modelled machines just either side of a rule: the healthy one passes `--strict`, and the broken
//! one does not.

use std::fs;

use crate::support::*;

fn findings(rig: &Rig, options: &str, status: i32) -> Vec<String> {
    rig.live(&format!("check --strict --format json {options}")).gives(status).findings()
}

fn put(rig: &Rig, path: &str, text: &str) {
    let path = rig.root().join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// A GPU and a NIC below each switch, with these further options.
fn rails(options: &[(&str, &str)], extra: &str) -> Rig {
    let mut lines = format!("package 0 cpus=0-3\nnode 0 cpus=0-3\n{extra}\n");
    for (n, (gpu, nic)) in (1..).zip(options) {
        lines += &format!(
            "root 0000:{n}0 node=0\n  0000:{n}0:01.0 root-port max=gen4x16\n    0000:{n}1:00.0 upstream max=gen4x16\n      \
             0000:{n}2:00.0 downstream max=gen4x16\n        0000:{n}3:00.0 gpu {UNKNOWN_PRODUCT} max=gen4x16 {gpu}\n      \
             0000:{n}2:01.0 downstream max=gen4x16\n        0000:{n}4:00.0 nic rdma=mlx5_{n} max=gen4x16 {nic}\n"
        );
    }
    Rig::new(&lines)
}

#[test]
fn a_port_that_is_down_matters_beside_one_that_is_up() {
    let one_down = rails(&[("", ""), ("", "port=down")], "");
    assert_eq!(findings(&one_down, "--no-live", 1), ["nic-down:warning"]);
    for view in ["tree", "graph"] {
        assert_eq!(one_down.live(view).gives(0).out.matches("port down").count(), 1);
    }
    let all_down = rails(&[("", "port=down"); 2], "");
    assert_eq!(findings(&all_down, "--no-live", 0), ["nic-down:note"]);
    all_down.live("check --no-live --expect ports=2").gives(1).says("0 RDMA ports up, not 2");
}

#[test]
fn the_owner_can_state_the_least_link() {
    let rig = rails(&[("link=gen1x16", ""); 2], "");
    for (link, status) in [("gen4x16", 0), ("Gen3x8", 0), ("gen5x16", 1), ("gen4", 2)] {
        rig.live(&format!("check --no-live --expect pcie={link}")).gives(status);
    }
}

#[test]
fn gpudirect_needs_a_module_or_the_open_driver() {
    let rig = rails(&[("", ""); 2], "");
    put(&rig, "sys/module/nvidia/taint", "POE\n");
    assert_eq!(findings(&rig, "--no-live", 1), ["no-gpudirect-rdma:warning"]);
    put(&rig, "sys/module/nvidia_peermem/version", "550\n");
    assert_eq!(findings(&rig, "--no-live", 0), [""; 0]);
    let geforce = rails(&[("name=NVIDIA_GeForce_RTX_4090", ""); 2], "");
    put(&geforce, "sys/module/nvidia/taint", "POE\n");
    assert_eq!(findings(&geforce, "--no-live", 0), [""; 0]);
}

#[test]
fn a_board_needs_eight_gpus_unless_it_is_in_a_vm() {
    let switches: String = (1..=6).map(|n| format!("  0000:f0:0{n}.0 nvswitch\n")).collect();
    let board = |gpus, extra| plain(gpus, &format!("root 0000:f0 node=0\n{switches}{extra}"));
    assert_eq!(findings(&board(7, ""), "--no-live", 1), ["board-incomplete:warning"]);
    findings(&board(8, ""), "--no-live", 0);
    findings(&board(7, "set virtual=yes"), "--no-live", 0);
}

#[test]
fn a_host_of_vms_keeps_its_isolation() {
    let guest = ("driver=vfio-pci", "");
    assert_eq!(
        findings(&rails(&[guest; 2], "set iommu=DMA"), "--no-live", 0),
        ["gpu-without-driver:note"]
    );
    let run =
        rails(&[guest, ("", ""), ("", "")], "set iommu=DMA").live("check --no-live -v").gives(0);
    assert!(!run.says("do not change this setting").out.contains("iommu=pt"));
}

#[test]
fn what_passes_by_itself_is_no_trouble() {
    let cases = [
        ("gpu 0 pcie-replays=7+5", "", 0),
        ("gpu 0 pcie-replays=7+500", "link-errors:warning", 1),
        ("gpu 0-1 clique=1 registering=3", "", 0),
        ("gpu 0-1 clique=1\ngpu 1 fabric=2:0", "", 0),
        ("gpu 0-1 clique=1 summary=1", "", 0),
        ("gpu 0-1 clique=1\ngpu 1 summary=2", "fabric-unhealthy:warning", 1),
        ("nvlink 0 1 links=4\ngpu 1 link-mbps=20000", "link-degraded:warning", 1),
    ];
    for (lines, found, status) in cases {
        let options = format!("--buffer-size 64K {IMPATIENT}");
        assert_eq!(findings(&plain(2, lines), &options, status).concat(), found, "{lines}");
    }
    assert_eq!(findings(&plain(2, "gpu 0-1 clique=1 registering=3"), "--no-live", 0), [""; 0]);
}

#[test]
fn no_live_forgets_the_counters_of_a_saved_test() {
    let rig = plain(2, "gpu 0 pcie-replays=0+500");
    rig.live(&format!("{CHECK} --strict --save saved.json")).gives(1);
    rig.bare("check --strict --no-live saved.json").gives(0);
}

#[test]
fn a_rate_is_slow_only_under_a_floor_and_when_measured_again() {
    let cases = [
        ("peers 0-2 0-2 gbps=15", 0),
        ("peers 0-2 0-2 gbps=13", 1),
        ("peers 0-2 0-2 gbps=26\npeers 0 1 gbps=16", 0),
        ("peers 0-2 0-2 gbps=26\npeers 0 1 gbps=15", 1),
        ("nvlink 0-2 0-2 links=4\npeers 0-2 0-2 gbps=70", 0),
        ("nvlink 0-2 0-2 links=4\npeers 0-2 0-2 gbps=66", 1),
        ("nvlink 0-2 0-2 links=4\npeers 0-2 0-2 gbps=92\npeers 0 1 gbps=76", 1),
        ("gpu 0-2 host-gbps=60\npeers 0-2 0-2 gbps=17", 1),
        ("gpu 0 disturbed=16", 0),
    ];
    for (lines, status) in cases {
        let rig = rails(&[("", ""); 3], &format!("gpu 0-2 l2-mib=0\n{lines}"));
        let found = findings(&rig, "--bandwidth --buffer-size 64K", status);
        assert_eq!(found.contains(&"slow-pair:warning".into()), status == 1, "{lines}");
    }
}

#[test]
fn tight_limits_are_a_note_where_a_job_would_meet_them() {
    let rig = rails(&[("", ""); 2], "");
    for (bytes, found) in [("8388608", "tight-limits:note"), ("unlimited", "")] {
        put(
            &rig,
            "proc/self/limits",
            &format!("Max locked memory   {bytes}   unlimited   bytes\n"),
        );
        assert_eq!(findings(&rig, "--no-live", 0).concat(), found);
    }
    let mut snapshot = rig.live("snapshot").gives(0).json();
    snapshot["nccl"]["shm_mib"] = 64.into();
    topo("check -")
        .fed(snapshot.to_string(), 0)
        .says("/dev/shm has only 64 MiB")
        .says("--shm-size=1g");
}
