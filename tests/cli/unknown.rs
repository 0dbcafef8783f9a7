//! What is unknown never turns into a value, and never passes for fine.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn without_numa_data_node_and_sys_are_both_possible() {
    let rig = Rig::named("two-io-hubs", "");
    fs::remove_dir_all(rig.root().join("sys/devices/system/node")).unwrap();
    let mut old: Value = serde_json::from_slice(
        &fs::read(repository("tests/fixtures/released/v1-faults.json")).unwrap(),
    )
    .unwrap();
    old["numa"] = json!({});
    for run in [
        rig.sysfs("--format json").gives(3),
        topo("--from - --format json").fed(old.to_string(), 3),
    ] {
        let json = run.json();
        assert!(
            !json["labels"].to_string().contains("NODE")
                && !json["labels"].to_string().contains("SYS")
        );
        assert!(json["possible_labels"].to_string().contains(r#"["NODE","SYS"]"#));
    }
    rig.sysfs("").gives(3).says("GPU0 X PHB NODE|SYS NODE|SYS");
}

#[test]
fn without_rdma_data_no_nic_is_gone() {
    let rig = Rig::named("nvswitch", "");
    rig.sysfs("snapshot -o before.json").gives(0);
    fs::remove_dir_all(rig.root().join("sys/class/infiniband")).unwrap();
    rig.sysfs("diff before.json").gives(0).says("No difference");
}

#[test]
fn after_nvml_timed_out_every_command_is_incomplete() {
    let rig = plain(3, "nvlink 0 1 links=4\ndriver init-ms=30000");
    rig.sysfs("snapshot -o fine.json").gives(0);
    rig.live("--init-deadline 0.1 snapshot -o late.json").gives(3);
    for command in ["", "-m", "tree", "graph", "path 0 1", "pick 2", "check", "snapshot"] {
        rig.bare(&format!("--from late.json {command}")).gives(3);
    }
    rig.bare("diff fine.json late.json").gives(3);
    rig.bare("diff late.json fine.json").gives(3);
}

#[test]
fn a_program_that_timed_out_takes_its_children_with_it() {
    let rig = plain(1, "");
    // `sh topo -m` runs the script named topo.
    fs::write(rig.path("topo"), "sleep 60 & echo $! >pid; wait").unwrap();
    rig.sysfs(&format!("compare --nvidia-smi /bin/sh {IMPATIENT}")).gives(3).warns("no answer");
    let stat = format!("/proc/{}/stat", fs::read_to_string(rig.path("pid")).unwrap().trim());
    let is_asleep = || fs::read_to_string(&stat).is_ok_and(|stat| stat.contains("(sleep) S"));
    wait_for(|| !is_asleep());
}
