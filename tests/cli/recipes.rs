//! The scripts in `docs/recipes`, on modelled machines and with stand-ins for Slurm's commands.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::*;

/// A recipe that finds the rig's machine behind `topo`, and these scripts behind other names.
fn recipe(rig: &Rig, name: &str, programs: &[(&str, &str)]) -> Command {
    let topo = format!("exec '{}' --sysroot root --driver \"$@\"", binary().display());
    fs::create_dir_all(rig.path("bin")).unwrap();
    for (program, body) in [("topo", &*topo)].iter().chain(programs) {
        let path = rig.path("bin").join(program);
        fs::write(&path, format!("#!/bin/sh\n{body}\n")).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let mut command = rig.command("sh");
    command.arg(repository("docs/recipes").join(name)).current_dir(rig.path(""));
    command.env("PATH", format!("{}:/usr/bin:/bin", rig.path("bin").display()));
    command
}

/// The arguments of `scontrol`, one to a line, if it was called.
fn drain(machine: &str, context: &str, overrides: &[(&str, &str)]) -> String {
    let slurm = [
        ("scontrol", "printf '%s\\n' \"$@\""),
        ("sinfo", "echo idle"),
        ("squeue", "true"),
        ("logger", "true"),
        // The seconds since the boot.
        ("cut", "echo 86400"),
    ];
    let rig = plain(2, machine);
    let mut script = recipe(&rig, "slurm-check.sh", &[&slurm, overrides].concat());
    script.env("SLURMD_NODENAME", "n1").env("SLURM_SCRIPT_CONTEXT", context).gives(0).out
}

#[test]
fn the_health_check_drains_a_broken_node_and_no_other() {
    let lost = drain("gpu 1 lost=yes", "", &[]);
    assert!(lost.starts_with("update\nNodeName=n1\nState=drain\nReason=topo: gpu-lost on GPU1"));
    assert!(drain("driver init-error=18", "", &[]).contains("driver-failed"));
    for unhealthy in ["gpu 1 uncorrected=2", "gpu 1 remapped=1 pending=yes"] {
        assert!(drain(unhealthy, "", &[]).contains("gpu-unhealthy"), "{unhealthy}");
    }
    assert_eq!(drain("gpu 1 remapped=1", "", &[]), "");
    assert!(drain("", "", &[("topo", "exit 124")]).contains("Reason=topo: no answer in time"));
    assert_eq!(drain("", "", &[]), "");
    assert_eq!(drain("", "", &[("topo", "exit 2")]), "");
    assert_eq!(drain("gpu 1 lost=yes", "", &[("sinfo", "echo drained")]), "");
}

#[test]
fn a_node_that_is_starting_or_has_no_gpu_is_not_drained() {
    let just_booted = ("cut", "echo 45");
    for starting in ["driver init-error=9", "gpu 0-1 fabric=1:0"] {
        assert_eq!(drain(starting, "", &[just_booted]), "");
        assert_ne!(drain(starting, "", &[]), "");
    }
    assert_eq!(drain("", "", &[just_booted, ("topo", "exit 124")]), "");
    assert!(drain("gpu 1 lost=yes", "", &[just_booted]).contains("gpu-lost"));

    let cpus_only = Rig::new(
        "package 0 cpus=0-15\nnode 0 cpus=0-15\nroot 0000:00 node=0\n  0000:00:00.0 host\n",
    );
    let programs = [("scontrol", "echo drained"), ("sinfo", "echo idle"), ("cut", "echo 86400")];
    assert_eq!(recipe(&cpus_only, "slurm-check.sh", &programs).gives(0).out, "");
    recipe(&cpus_only, "node-problem-detector.sh", &[]).gives(0);
    recipe(&cpus_only, "node-problem-detector.sh", &[]).args(["--expect", "gpus=8"]).gives(1);
}

#[test]
fn data_is_moved_only_in_the_epilog_of_the_last_job() {
    let (broken, epilog) = ("fault 0 1 ones", "epilog_slurmd");
    assert!(drain(broken, epilog, &[]).contains("Reason=topo: p2p-broken on GPU0-1"));
    assert_eq!(drain(broken, "", &[]), "");
    assert_eq!(drain(broken, epilog, &[("squeue", "echo another job")]), "");
    assert_eq!(drain(broken, epilog, &[("squeue", "false")]), "");
    assert_eq!(drain("gpu 1 processes=1", epilog, &[]), "");
}

#[test]
fn the_plugin_gives_the_statuses_of_node_problem_detector() {
    let cases = [
        ("", "gpus=2", 0),
        ("", "gpus=3", 1),
        ("driver init-error=18", "gpus=2", 1),
        ("", "gpus=many", 2),
    ];
    for (machine, expected, status) in cases {
        let rig = plain(2, machine);
        recipe(&rig, "node-problem-detector.sh", &[]).args(["--expect", expected]).gives(status);
    }
}
