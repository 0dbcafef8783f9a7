//! What GPUs and NICs record of their health. Each state has a healthy look-alike.

use std::fs;

use crate::support::*;

const JSON: &str = "check --no-live --format json";

fn xid(bus: &str, text: &str) -> String {
    format!("[52001.000000] NVRM: Xid (PCI:0000:{bus}:00): {text}\n")
}

fn with_log(rig: Rig, lines: &[&str]) -> Rig {
    let records =
        lines.iter().map(|line| format!("4,1,1000,-;NVRM: Xid (PCI:0000:21:00): {line}\n"));
    fs::create_dir_all(rig.path("root/dev")).unwrap();
    fs::write(rig.path("root/dev/kmsg"), records.collect::<String>()).unwrap();
    rig
}

#[test]
fn each_reading_gets_its_cure_and_its_look_alike_passes() {
    let cases = [
        (
            "uncorrected=2",
            1,
            "GPU1 needs a reset, because its memory has had 2 uncorrected",
            "uncorrected=0",
        ),
        ("remapped=1 pending=yes", 0, "GPU1 needs a reset soon", "remapped=3"),
        ("remapped=512", 1, "GPU1 must be replaced", "remapped=511"),
        ("remap-failed=yes", 1, "could not be remapped", "remap-failed=no"),
        ("retired=1 pending=yes", 0, "waiting to be retired", "retired=1"),
        ("retired=63", 1, "63 pages", "retired=62"),
        ("repair=yes", 0, "an on-chip spare", "repair=no"),
        ("sram=yes", 1, "its SRAM", "sram=denied"),
        ("recovery=1", 1, "asks for a reset", "recovery=0"),
        ("recovery=2", 1, "GPU1 needs a reboot", "recovery=0"),
        ("health-error=16", 1, "asks for a reset", "health-error=3"),
        ("slowdown=0x48", 0, "it is too hot", "slowdown=0x2d"),
        ("slowdown=0x88", 0, "(power brake)", "slowdown-once=0x88"),
    ];
    for (state, status, words, look_alike) in cases {
        let rig = plain(2, &format!("gpu 1 {state}"));
        rig.live("check --no-live")
            .gives(status)
            .says(words)
            .says("GPU1 has the serial number 1650000000002");
        rig.live("check --no-live --strict").gives(1);
        plain(2, &format!("gpu 1 {look_alike}")).live("check --no-live --strict").gives(0);
    }
}

#[test]
fn what_cannot_be_read_is_not_called_healthy() {
    plain(2, "gpu 1 health-error=999")
        .live("check --no-live")
        .gives(3)
        .says("the health of GPU1 could not be read");
    plain(2, "gpu 0-1 sram=denied")
        .live("check --no-live")
        .gives(0)
        .says("sram-threshold (reading that needs root)");
    plain(2, "").sysfs("check").gives(0).says("whether the GPUs' memory is healthy");
}

#[test]
fn an_xid_is_judged_by_its_action_and_its_gpu_is_named_by_address() {
    for code in [46, 48, 62, 64, 95, 119, 136, 151, 155, 167, 173] {
        let run = topo("check -").fed(xid("65", &format!("{code}, text")), 1);
        run.says("GPU 0000:65:00.0 needs a");
        assert!(!run.out.contains("GPU0"), "{}", run.out);
    }
    for code in [13, 31, 43, 63, 94] {
        let run =
            topo("check --strict --format json -").fed(xid("65", &format!("{code}, text")), 0);
        assert!(run.findings().contains(&"harmless-xid:note".into()));
    }
    topo("check -").fed(xid("65", "999, text"), 3).says("Xid 999, which topo does not know");
}

#[test]
fn only_what_follows_an_xid_can_clear_it() {
    let error = xid("65", "48, text");
    let cure = "154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)";
    let boot = "[    0.000000] Linux version 6.8.0\n";
    for cleared in [xid("65", cure), boot.into()] {
        topo("check --strict -").fed(format!("{error}{cleared}"), 0).says("harmless-xid");
        topo("check -").fed(format!("{cleared}{error}"), 1);
        topo("check -").fed(format!("{error}{cleared}{error}"), 1);
    }
    topo("check -").fed(format!("{error}{}", xid("17", cure)), 1);

    with_log(plain(2, "gpu 1 recovery=0"), &["119, text"])
        .live("check --no-live --strict")
        .gives(0);
    with_log(plain(2, "gpu 1 recovery=0 pending=yes"), &["48, text"])
        .live("check --no-live")
        .gives(1);
    with_log(plain(2, ""), &["119, text"]).live("check --no-live").gives(1);
}

#[test]
fn the_texts_of_nvidia_smi_give_the_same_answers() {
    for path in fixtures("smi-health", "txt") {
        let name = path.file_name().unwrap().to_string_lossy().into_owned();
        let is_healthy = name.starts_with("healthy");
        let text = fs::read_to_string(&path).unwrap();
        let flush: String = text.lines().map(|line| format!("> {}\r\n", line.trim())).collect();
        for text in [text, flush] {
            let run = topo("check --strict -").fed(text, i32::from(!is_healthy));
            run.says("2026").says("driver 5");
            assert!(is_healthy || run.out.contains("GPU1"), "{name}");
        }
    }
}

#[test]
fn a_fan_that_gives_no_reading_is_only_a_warning() {
    let table =
        fs::read_to_string(repository("tests/fixtures/smi-health/healthy-table.txt")).unwrap();
    let run = topo("check --format json -").fed(table.replacen("| N/A ", "|ERR! ", 1), 0);
    assert!(run.findings().contains(&"gpu-unhealthy:warning".into()));
}

#[test]
fn pick_avoids_an_unhealthy_or_throttled_gpu() {
    for state in ["uncorrected=1", "pending=yes", "slowdown=0x40"] {
        let rig = plain(3, &format!("gpu 0 {state}"));
        for count in [1, 2] {
            let run = rig.live(&format!("pick {count} --format env")).gives(0);
            assert!(!run.says("8000-000000000001").out.contains("8000-000000000000"), "{state}");
        }
    }
}

#[test]
fn allowing_one_device_does_not_hide_the_next() {
    let rig = plain(3, "gpu 1-2 uncorrected=1");
    rig.live("check --no-live --allow gpu-unhealthy:GPU1").gives(1);
    rig.live("check --no-live --allow gpu-unhealthy:1,gpu-unhealthy:0000:31:00.0").gives(0);
    rig.live("check --no-live --allow gpu-sick:GPU1").gives(2).warns("topo explain");
}

#[test]
fn an_anonymous_report_has_the_finding_and_no_identity() {
    let rig = plain(2, "gpu 1 uncorrected=1");
    fs::create_dir_all(rig.path("root/proc/sys/kernel")).unwrap();
    fs::write(rig.path("root/proc/sys/kernel/hostname"), "rack7-node3\n").unwrap();
    let open = rig.live(JSON).gives(1).json();
    for format in ["table", "json", "markdown"] {
        let run = rig.live(&format!("check --no-live --anonymous --format {format}")).gives(1);
        run.says("gpu-unhealthy");
        let gpu = &open["gpus"]["0000:21:00.0"];
        for secret in [&open["host"], &gpu["uuid"], &gpu["serial"]] {
            assert!(!run.out.contains(text(secret)), "{}", run.out);
        }
    }
}

/// Two GPUs, each beside a NIC, and then a NIC for storage beside the first.
fn with_nics(second: &str, extra: &str) -> Rig {
    let side = |n: u32, options: &str| {
        format!(
            "root 0000:{n}0 node=0\n  0000:{n}0:01.0 root-port\n    0000:{n}1:00.0 gpu {UNKNOWN_PRODUCT}\n  \
             0000:{n}0:02.0 root-port\n    0000:{n}2:00.0 nic rdma=mlx5_{n} {options}\n"
        )
    };
    let storage = "  0000:10:03.0 root-port\n    0000:13:00.0 nic rdma=mlx5_9 gbps=100\n";
    Rig::new(&format!(
        "package 0 cpus=0-15\nnode 0 cpus=0-15\n{}{storage}{}{extra}\n",
        side(1, ""),
        side(2, second)
    ))
}

fn set_counter(rig: &Rig, file: &str, count: u32) {
    let folder = rig.path("root/sys/class/infiniband/mlx5_2/ports/1/counters");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join(file), format!("{count}\n")).unwrap();
}

#[test]
fn a_port_is_slow_only_beside_its_equals() {
    with_nics("gbps=200", "")
        .live("check --no-live")
        .gives(0)
        .says("mlx5_2 runs at 200 Gb/s, but another NIC of the same model runs at 400");
    assert!(!with_nics("", "").live(JSON).gives(0).findings().contains(&"nic-slow:warning".into()));
}

#[test]
fn a_nic_is_judged_by_the_rise_of_its_counters() {
    let rig = with_nics("", "");
    set_counter(&rig, "link_downed", 3);
    set_counter(&rig, "symbol_error", 50);
    rig.live(&format!("{CHECK} --save before.json")).gives(0);
    set_counter(&rig, "symbol_error", 51);
    rig.live("diff before.json").gives(0);
    set_counter(&rig, "link_downed", 4);
    rig.live("diff before.json")
        .gives(1)
        .says("3 link-down events -> 4 link-down events for mlx5_2");

    let mut saved: serde_json::Value =
        serde_json::from_slice(&fs::read(rig.path("before.json")).unwrap()).unwrap();
    let counts = saved["counters"].as_array_mut().unwrap();
    counts.iter_mut().find(|count| count["counter"] == "link-downed").unwrap()["after"] = 4.into();
    topo("check -")
        .fed(saved.to_string(), 0)
        .says("The RDMA port of mlx5_2 counted errors during the test");
}

#[test]
fn diff_sees_far_more_errors_less_memory_and_another_card() {
    let fleet = plain(2, "");
    fs::create_dir(fleet.path("all")).unwrap();
    let save = |name: &str, options: &str| {
        let json = plain(2, &format!("gpu 1 {options}")).live("snapshot").gives(0).out;
        fs::write(fleet.path(format!("all/{name}.json")), &json).unwrap();
        json
    };
    let first = save("a", "pcie-replays=900");
    save("b", "pcie-replays=1100");
    save("c", "pcie-replays=4");
    fleet.bare("diff all").gives(0);
    save("d", "pcie-replays=65535");
    save("e", "memory-mib=40960");
    fleet
        .bare("diff all")
        .gives(1)
        .says("65535 PCIe replays for GPU1")
        .says("81920 MiB -> 40960 MiB for GPU1");
    fs::write(fleet.path("swapped.json"), first.replace("8000-000000000001", "8000-0000000000ff"))
        .unwrap();
    fleet.bare("diff all/a.json swapped.json").gives(1).says("card:").says("0000000000ff for GPU1");
}

#[test]
fn metrics_have_the_readings_and_do_not_count_a_lost_gpu() {
    let rig = with_nics("gbps=200", "gpu 0 lost=yes\ngpu 1 uncorrected=2");
    set_counter(&rig, "link_downed", 3);
    rig.live("check --no-live --format prometheus")
        .gives(1)
        .says("topo_gpus 1 ")
        .says(r#"topo_gpu_health{device="GPU1",indicator="uncorrected-ecc"} 2"#)
        .says(r#"topo_link_errors{device="mlx5_2",counter="link-downed"} 3"#)
        .says(r#"topo_nic_port_bytes_per_second{device="mlx5_2"} 25000000000"#);
}
