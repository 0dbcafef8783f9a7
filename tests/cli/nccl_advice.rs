//! What `topo nccl` and `topo check` say to set. Its invariants are tested in its own module.

use std::fs;

use serde_json::{Value, json};

use crate::nccl::{SPREAD, spread};
use crate::support::*;

/// A machine after a check, which is saved in `checked.json`.
fn checked(extra: &str, status: i32) -> Rig {
    let rig = spread(extra);
    rig.live(&format!("{CHECK} --save checked.json")).gives(status);
    rig
}

#[test]
fn failing_sys_pairs_cost_only_themselves_and_the_advice_cures_them() {
    let rig = checked("fault 0-2 3 drop", 1);
    let nccl = |format: &str| rig.live(&format!("nccl --checked checked.json --format {format}"));
    nccl("table").gives(0).says("this job avoids the failing pairs");
    nccl("table").env("NCCL_P2P_LEVEL", "SYS").gives(1).says("SYS FAILS");
    assert_eq!(nccl("env").gives(0).out, "export NCCL_P2P_LEVEL='PHB'\n");
    nccl("env").env("NCCL_P2P_DISABLE", "1").gives(0).says("NCCL_P2P_DISABLE='0'");
    nccl("table").env("NCCL_P2P_LEVEL", "PHB").gives(0).says("peer access for 6 of 12");
}

#[test]
fn nvlink_is_given_up_only_where_it_fails() {
    let advice = |fault: &str| {
        let rig = checked(&format!("nvlink 2 3 links=4\n{fault}"), 1);
        rig.bare("nccl --from checked.json --format env").gives(1).out
    };
    assert_eq!(advice("fault 0 1 ones"), "export NCCL_P2P_LEVEL='NVL'\n");
    assert_eq!(advice("fault 2 3 ones"), "export NCCL_P2P_DISABLE='1'\n");
}

#[test]
fn a_fault_of_one_way_of_sharing_memory_is_avoided_by_the_other() {
    let rig = checked("", 0);
    let saved: Value =
        serde_json::from_slice(&fs::read(rig.path("checked.json")).unwrap()).unwrap();
    let broken = |failing: &str, status| {
        let mut saved = saved.clone();
        let hang = json!({"mishap": {"step": "map", "failure": {"hang": {"seconds": 1.0}}}});
        for record in saved["results"].as_array_mut().unwrap() {
            if [&record["from"], &record["to"], &record["mechanism"]]
                == ["0000:03:00.0", "0000:04:00.0", failing]
            {
                record["outcome"] = hang.clone();
            }
        }
        topo("nccl --from - --format json").fed(saved.to_string(), status).json()["advice"].take()
    };
    let advice = broken("export", 1);
    assert_eq!(advice["remedies"][0]["set"], json!({"NCCL_CUMEM_ENABLE": "0"}));
    assert_eq!(advice["remedies"][1]["set"], json!({"NCCL_P2P_LEVEL": "NVL"}));
    assert_eq!(advice["vllm_flag"], Value::Null);

    let advice = broken("ipc", 0);
    assert_eq!(advice["remedies"][0]["set"], json!({"NCCL_CUMEM_ENABLE": "1"}));
    assert_eq!(advice["vllm_flag"], "--disable-custom-all-reduce");
}

#[test]
fn pairs_that_pass_and_lie_unused_are_worth_measuring() {
    let env = |rig: &Rig| rig.bare("nccl --from checked.json --format env").gives(0).out;
    assert_eq!(env(&checked("", 0)), "export NCCL_P2P_LEVEL='SYS'\n");
    // A level that would admit an untested pair is not offered.
    assert_eq!(env(&checked("gpu 3 processes=1", 3)), "export NCCL_P2P_LEVEL='PHB'\n");
    assert_eq!(env(&checked("gpu 2 processes=1", 3)), "");
    assert_eq!(spread("").live("nccl --format env").gives(0).out, "");
    topo("nccl --example two-io-hubs").gives(0).says("Worth measuring");
}

#[test]
fn a_refusal_means_host_memory_on_pcie_and_a_stop_on_nvlink() {
    spread("peers 0-1 0-1 status=chipset").live("nccl").gives(0).says("(chipset not supported)");
    let rig = spread("nvlink 0 1 links=4\npeers 0-1 0-1 status=none");
    rig.live("nccl").gives(1).says("refuse to start").says("NCCL_IGNORE_DISABLED_P2P=1");
    rig.live("nccl").env("NCCL_IGNORE_DISABLED_P2P", "1").gives(0).says("NVL host");
    checked("fault 2 own flip", 1)
        .bare("nccl --from checked.json")
        .gives(1)
        .says("No NCCL setting can help a job on GPU2");
}

#[test]
fn check_says_what_nccl_will_do_and_what_to_look_at_next() {
    let run = spread("").live(CHECK).gives(0);
    run.says("NCCL will use peer access for 2 of 12")
        .says("NCCL_P2P_LEVEL=SYS, NCCL would also use");
    assert!(!run.says("run `topo check --nccl`").out.contains("vLLM"));

    let run = spread("nvlink 2 3 links=4\nfault 0 1 ones").live(CHECK).gives(1);
    run.says("export NCCL_P2P_LEVEL=NVL").says("--disable-custom-all-reduce");
    assert!(!run.out.contains("P2P_DISABLE") && !run.out.contains("--nccl`"));
    spread("fault 0-2 3 drop").live(CHECK).gives(1).says("export NCCL_P2P_LEVEL=PHB");

    let run = spread("nvlink 0 1 links=4\npeers 0-1 0-1 status=none").live(CHECK).gives(1);
    run.says("Set NCCL_IGNORE_DISABLED_P2P=1 to let NCCL start.");
}

#[test]
fn check_replays_with_the_settings_that_it_ran_under() {
    let rig = spread("");
    let live =
        rig.live(&format!("{CHECK} --save saved.json")).env("NCCL_P2P_LEVEL", "SYS").gives(0);
    live.says("NCCL will use peer access for all 12");
    let replay = rig.bare("check --from saved.json").env("NCCL_P2P_DISABLE", "1").gives(0);
    assert_eq!(replay.out, live.out);
}

#[test]
fn a_suspicion_gets_a_workaround_for_its_own_routes_only() {
    let redirecting = |port: &str| {
        let port = format!("0000:02:{port}.0 downstream");
        Rig::new(&SPREAD.replace(&port, &format!("{port} acs=0x001d")))
    };
    let run = redirecting("02").live("check --no-live").gives(0);
    assert!(!run.says("export NCCL_NET_GDR_LEVEL=LOC").out.contains("NCCL_P2P"));
    redirecting("00").sysfs("check").gives(0).says("export NCCL_P2P_LEVEL=NVL");
    assert!(!redirecting("00").live(CHECK).gives(0).out.contains("NCCL_P2P_LEVEL=NVL"));
}

/// With 2, NCCL would not ask NVML at all, and would use the peer access that it refuses.
#[test]
fn a_refusal_over_nvlink_gets_one_setting_from_its_finding_and_from_the_model() {
    let rig = plain(2, "nvlink 0 1 links=4\npeers 0-1 0-1 status=none");
    let run = rig.live("check --no-live").gives(1);
    run.says("export NCCL_IGNORE_DISABLED_P2P=1")
        .says("Set NCCL_IGNORE_DISABLED_P2P=1 to let NCCL start");
}
