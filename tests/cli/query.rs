//! `nvidia-smi -q`, and the errors that `nvidia-smi` prints in place of an answer.

use std::fs;

use crate::support::*;

fn query(fabric: &str) -> String {
    format!("==NVSMI LOG==\nAttached GPUs : 1\nGPU 00000000:03:00.0\n{fabric}\n")
}

/// What NVML gave, and what the real nvidia-smi printed for that.
fn recordings() -> Vec<(String, String)> {
    let all = fs::read_to_string(repository("tests/fixtures/recorded-fabric.txt")).unwrap();
    let parts = all.split("\n## ").skip(1).map(|part| part.split_once('\n').unwrap());
    parts.map(|(given, printed)| (given.into(), query(printed))).collect()
}

#[test]
fn the_fabric_is_read_back_as_nvml_gave_it() {
    assert_eq!(recordings().len(), 5);
    for (given, printed) in recordings() {
        let snapshot = topo("snapshot --from -").fed(printed, 0).json();
        let fabric = &snapshot["gpus"][0]["fabric"];
        let states = ["", "not-started", "in-progress", "completed"];
        let state = states.iter().position(|state| fabric["state"] == *state).unwrap();
        let mask = fabric["health"].as_u64().map_or("0".into(), |mask| format!("{mask:#x}"));
        assert_eq!(format!("state {state} status {} mask {mask}", fabric["status"]), given);
    }
}

#[test]
fn an_unhealthy_fabric_fails_a_strict_check_and_a_healthy_one_does_not() {
    let check = |text: &str, status| topo("check --strict --from -").fed(text, status);
    let (healthy, unhealthy) = (&recordings()[0].1, &recordings()[1].1);
    check(healthy, 0);
    check(unhealthy, 1).says("fabric-unhealthy").says("its bandwidth is degraded");
    check(&healthy.replace(": None", ": A Later Mistake"), 1).says("its configuration is wrong");
    let cut = healthy.find(": None").unwrap() + ": No".len();
    check(&healthy[..cut], 0);
}

#[test]
fn a_failed_registration_keeps_its_code() {
    for (words, evidence) in [
        ("Not Supported", "status 3, which means that the GPU is degraded"),
        ("Insufficient Resources", "NVML error 23"),
        ("System is not in ready state", "NVML error 27"),
    ] {
        let text = query(&format!("Fabric\nState : Completed\nStatus : {words}"));
        topo("check --from -").fed(text, 1).says(evidence);
    }
}

#[test]
fn a_driver_that_does_not_start_is_explained_by_its_words() {
    let gpu = "03:00.0 3D controller: NVIDIA Corporation GH100\n";
    for (message, meaning) in [
        (
            "NVIDIA-SMI has failed because it couldn't communicate with NVIDIA driver.",
            "kernel module",
        ),
        ("NVIDIA-SMI couldn't find libnvidia-ml.so library", "Only a part of the driver"),
        ("No devices were found", "nvidia-smi found no GPU"),
    ] {
        let text = format!("{gpu}{message}\n");
        topo("check --from -").fed(text, 3).says("driver-failed").says(meaning);
    }
    for (words, meaning) in [
        ("Driver/library version mismatch", "have different versions"),
        ("Insufficient Permissions", "is not allowed to open the driver's device files"),
        (
            "GPU access blocked by the operating system",
            "is not allowed to open the driver's device files",
        ),
        ("Function Not Found", "could not start NVML: Function Not Found"),
    ] {
        let text = format!("{gpu}Failed to initialize NVML: {words}\n");
        topo("check --from -").fed(text, 3).says("driver-failed").says(meaning);
    }
}
