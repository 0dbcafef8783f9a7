//! A shortage of descriptors, processes or memory makes an answer incomplete, and never a pass.

use proptest::prelude::*;

use super::*;

const BROKEN: &str = "fault 2 3 zeros via=export";

fn under(rig: &Rig, limit: &str) -> std::process::Command {
    let script =
        format!("ulimit {limit} && exec \"$0\" --sysroot root --driver {CHECK} --format json");
    let mut command = rig.command("bash");
    command.current_dir(rig.path("")).args(["-c", &script]).arg(binary());
    command
}

#[test]
fn a_soft_limit_is_raised() {
    let run = under(&plain(8, BROKEN), "-Sn 12").gives(1);
    assert_eq!((run.with_verdict("broken"), run.with_verdict("ok").len()), (vec![(2, 3)], 55));
}

#[test]
fn a_hard_limit_is_not_taken_for_what_the_platform_lacks() {
    let rig = plain(4, "");
    for descriptors in 9..20 {
        let output = under(&rig, &format!("-n {descriptors}")).output().unwrap();
        let report = String::from_utf8(output.stdout).unwrap();
        assert!(matches!(output.status.code(), Some(0 | 3)), "{descriptors}: {report}");
        assert!(!report.contains("mechanism-unavailable"), "{descriptors}: {report}");
    }
}

proptest! {
    #![proptest_config(seeded(32))]

    /// The kernel holds root to no limit of processes.
    #[test]
    fn a_broken_machine_passes_under_no_limit(
        limit in prop_oneof![
            (4..24u32).prop_map(|descriptors| format!("-n {descriptors}")),
            (1..24u32).prop_map(|processes| format!("-u {processes}")),
            (20..400u32).prop_map(|mib| format!("-v {}", mib << 10)),
        ]
    ) {
        if is_emulated() && limit.starts_with("-v") {
            skip(&format!("under ulimit {limit}, qemu-user itself runs out of memory, and spins"));
            return Ok(());
        }
        let output = under(&plain(4, BROKEN), &limit).output().unwrap();
        prop_assert!(!output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    }
}
