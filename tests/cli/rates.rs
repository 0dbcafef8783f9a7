//! NCCL's bus bandwidth beside what the links allow. The stand-in models the rate, so no test here
//! depends on the clock.

use std::fs;

use crate::cluster::{report, start};
use crate::support::*;

const NCCL: &str = "check --nccl --strict";

fn output(name: &str) -> String {
    fs::read_to_string(repository(format!("tests/fixtures/rates/{name}.txt"))).unwrap()
}

/// Two H100-like GPUs whose 18 NVLinks carry 450 GB/s.
fn linked(extra: &str) -> Rig {
    plain(2, &format!("nvlink 0 1 links=18\n{extra}"))
}

#[test]
fn a_rate_is_shown_as_a_share_of_the_links_and_is_slow_under_the_floor() {
    let slow = output("h100-at-a-third");
    topo("check --strict -").fed(&slow, 1).says("nccl-slow").says("33% of the 450 GB/s");
    topo("check -").fed(&slow, 0).says("nccl-slow");
    topo("check --strict -").fed(output("healthy-without-nvls"), 0).says("82% of the 450 GB/s");
}

#[test]
fn small_sizes_and_unknown_links_get_their_rate_and_no_verdict() {
    let unknown = output("h100-at-a-third").replace("NVIDIA H100 80GB HBM3", "NVIDIA Z9");
    for text in [output("healthy-small-sizes"), unknown] {
        topo("check --strict -")
            .fed(text, 0)
            .says("GB/s")
            .says("cannot say whether this is normal");
    }
}

#[test]
fn only_a_whole_pci_address_shows_that_ranks_share_a_gpu() {
    let with_address = |address: &str| {
        let line = |line: &str| match (line.find("[0x"), line.find(']')) {
            (Some(start), Some(end)) => {
                format!("{}0 [{address}{}\n", &line[..start - 2], &line[end..])
            }
            _ => format!("{line}\n"),
        };
        String::from_iter(output("h100-at-a-third").lines().map(line))
    };
    topo("check --strict -").fed(with_address("0x01"), 1).says("nccl-slow");
    topo("check --strict -").fed(with_address("0009:01:00"), 0).says("shared one GPU");
}

#[test]
fn wrong_values_and_a_test_that_stops_do_not_pass() {
    let healthy = output("healthy-without-nvls");
    let last_row = healthy.lines().rfind(|line| line.contains("float")).unwrap();
    let wrong = healthy.replace(last_row, &format!("{}17", last_row.trim_end_matches('0')));
    topo("check -").fed(wrong, 1).says("nccl-fails").says("17 wrong");
    topo("check -").fed(&healthy[..healthy.find(last_row).unwrap()], 3);
}

#[test]
fn a_variable_is_blamed_only_where_it_costs_a_link() {
    let on_nvlink = output("a-variable-keeps-nccl-off-nvlink") + &output("four-on-nvlink");
    topo("check --strict -").fed(on_nvlink, 1).says("unset NCCL_P2P_DISABLE NCCL_P2P_LEVEL");
    let on_pcie = output("healthy-p2p-off-without-nvlink") + &output("two-on-pcie");
    topo("check --strict -").fed(on_pcie, 0);

    linked("").live(NCCL).env("NCCL_P2P_DISABLE", "1").gives(1).says("NCCL_P2P_DISABLE=1");
    plain(2, "").live(NCCL).env("NCCL_P2P_DISABLE", "1").gives(0);
}

#[test]
fn the_live_test_times_a_size_that_can_be_judged() {
    linked("").live(NCCL).gives(0).says("256 MiB").says("76% of the 450 GB/s");
    linked("nccl rate gbps=100").live(NCCL).gives(1).says("nccl-slow").says("22%");
}

#[test]
fn ranks_that_share_a_gpu_are_never_slow() {
    let rig = linked("nccl rate gbps=1");
    rig.live(&format!("{NCCL} --buffer-size 64K --ranks-per-gpu 2"))
        .gives(0)
        .says("cannot say whether this is normal");
}

#[test]
fn a_machine_is_accepted_by_its_rate_and_its_driver() {
    let rig = linked("nccl rate gbps=300\ndriver version=580.178.04");
    let expecting = |what: &str| rig.live(&format!("{NCCL} --expect {what}"));
    expecting("busbw=280,driver=580.178.04 --save checked.json").gives(0);
    rig.bare("check checked.json --expect busbw=310").gives(1).says("not-as-expected");
    expecting("busbw=280 --buffer-size 64K").gives(3).says("too small");
    rig.live("check --no-live --expect driver=575.57.08").gives(1).says("not-as-expected");
    rig.live("check --no-live --expect busbw=280").gives(3);
}

#[test]
fn a_fleet_is_ranked_and_a_node_at_84_percent_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let rig = linked("");
    rig.live(&format!("{NCCL} --save checked.json")).gives(0);
    let mut saved: serde_json::Value =
        serde_json::from_slice(&fs::read(rig.path("checked.json")).unwrap()).unwrap();
    for (name, rate) in [("a", 400), ("b", 336), ("c", 400), ("d", 390), ("e", 404)] {
        saved["runs"][0]["timings"][0]["rates"] = serde_json::json!([[256 << 20, rate]]);
        fs::write(folder.path().join(format!("{name}.json")), saved.to_string()).unwrap();
    }
    let in_folder = |arguments: &str| {
        let mut command = topo(arguments);
        command.current_dir(&folder);
        command
    };
    in_folder("check --strict .").gives(1).says("nccl-slow, on 1 node: b").says("84%");
    in_folder("diff .").gives(1).says("nccl-bandwidth: 400.0 GB/s -> 336.0 GB/s");
    let metrics = in_folder("check . --format prometheus").gives(0).out;
    assert_eq!(metrics.matches("topo_fleet_nccl_bus_bytes_per_second{").count(), 5);
    assert_eq!(
        in_folder("check . --format json").gives(0).out.matches("median_gb_per_s").count(),
        5
    );
}

#[test]
fn a_cluster_whose_nodes_are_all_slow_alike_does_not_pass_strictly() {
    let launch = |extra: &str| {
        let rig = Rig::new(&format!(
            "package 0 cpus=0-15\nnode 0 cpus=0-15\nroot 0000:10 node=0\n  0000:10:01.0 root-port\n    \
             0000:11:00.0 gpu {UNKNOWN_PRODUCT}\n  0000:10:02.0 root-port\n    \
             0000:12:00.0 nic rdma=mlx5_0 gbps=400\n{extra}\n"
        ));
        let node = || rig.live("check --strict --allow no-gpudirect-rdma --cluster fleet");
        (Vec::from_iter((0..2).map(|rank| start(node(), rank, 2))), rig)
    };
    let (nodes, _rig) = launch("");
    report(nodes, 0).says("90% of the 50 GB/s");
    let (nodes, _rig) = launch("nccl rate gbps=12");
    report(nodes, 1).says("nccl-slow").says("24%");
}
