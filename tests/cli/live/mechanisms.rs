//! Legacy IPC, exported allocations and atomics.

use serde_json::json;

use super::*;

fn across(run: &Run, ends: (usize, usize)) -> [String; 2] {
    let pair = run.pair(ends);
    ["ipc", "export"].map(|name| text(&pair["across_processes"][name]["verdict"]).into())
}

#[test]
fn a_fault_of_one_mechanism_is_charged_to_that_alone() {
    for mechanism in ["in-process", "ipc", "export"] {
        for (fault, verdict) in [
            ("flip way=kernel-read", "broken"),
            ("mirror way=kernel-write", "broken"),
            ("crash way=kernel-write", "error"),
            ("error=205 way=connect", "error"),
            ("sticky way=connect", "error"),
            ("sticky way=disconnect", "error"),
        ] {
            let rig = plain(3, &format!("fault 1 2 {fault} via={mechanism}"));
            let run = check(&rig, "", 1);
            assert_eq!(run.with_verdict(verdict), [(1, 2)], "{fault} {mechanism}");
            assert_eq!(run.pair((1, 2))["failed_mechanisms"], json!([mechanism]));
            assert_eq!((run.with_verdict("ok").len(), rig.violations()), (5, vec![]));
        }
    }
}

#[test]
fn the_report_says_whom_a_failed_mechanism_affects() {
    let rig = plain(2, "fault 0 1 drop way=kernel-write via=ipc");
    let run = rig.live(CHECK).gives(1);
    run.says("Kernel write by legacy IPC: nothing arrives.");
    run.says("It fails by legacy IPC, but works within one process and by cuMem export.");
    run.says("That affects vLLM's own all-reduce").says("so their hardware route is healthy");
    assert_eq!(check(&rig, "", 1).pair((0, 1))["test"]["ways"]["kernel-write"]["outcome"], "ok");
}

#[test]
fn a_mechanism_that_the_platform_lacks_is_no_fault() {
    let (lacks_ipc, lacks_export) = (["unsupported", "ok"], ["ok", "unsupported"]);
    let denied_everywhere = "fault 0-1 0-1 error=400 way=connect via=ipc\n\
        fault 0-1 own error=400 way=connect via=ipc";
    for (rig, verdicts, reason) in [
        (plain(2, denied_everywhere), lacks_ipc, "cuIpcOpenMemHandle failed with error 400"),
        (plain(2, "fault 0-1 own error=304 way=share via=export"), lacks_export, "error 304"),
        (plain(2, "").without_symbols(&["cuMemCreate"]), lacks_export, "the function cuMemCreate"),
    ] {
        let run = check(&rig, "--strict", 0);
        assert_eq!(across(&run, (0, 1)), verdicts, "{reason}");
        assert_eq!(run.findings(), ["mechanism-unavailable:note"]);
        assert_eq!((run.says(reason).with_verdict("ok").len(), rig.violations()), (2, vec![]));
    }
    assert_eq!(check(&plain(2, ""), "", 0).findings(), [""; 0]);
}

#[test]
fn a_second_process_that_finds_no_memory_leaves_its_pairs_untested() {
    let rig = plain(3, "fault 1 own error=2 way=open after=1");
    assert_eq!(check(&rig, "", 3).with_verdict("ok"), [(0, 2), (2, 0)]);
    rig.live(CHECK).gives(3).says("out of memory");
}

#[test]
fn atomics_are_tested_only_where_they_are_claimed() {
    let run = check(&plain(3, "nvlink 0 1 links=2\nfault 0 1-2 flip way=atomic"), "", 1);
    assert_eq!(run.with_verdict("broken"), [(0, 1)]);
    assert_eq!(run.pair((0, 1))["test"]["atomics"]["wrong"]["first_offset"], 4100);
    assert_eq!(run.pair((1, 0))["test"]["atomics"], "ok");
    assert_eq!(run.pair((0, 2))["test"]["atomics"], Value::Null);

    let owner_fails = check(&plain(2, "nvlink 0 1 links=2\nfault 1 own drop way=atomic"), "", 1);
    assert_eq!(owner_fails.with_verdict("broken"), [(0, 1)]);
}

#[test]
fn a_flag_before_its_data_is_a_fault_and_one_that_never_comes_is_none() {
    let signals =
        |run: &Run, ends| run.pair(ends)["across_processes"]["export"]["test"]["signals"].take();
    let run = check(&plain(2, "fault 0 1 zeros way=signal"), "", 1);
    assert_eq!((run.with_verdict("broken"), signals(&run, (1, 0))), (vec![(0, 1)], json!("ok")));
    run.says("Writing data and then a ready flag by cuMem export: 8176 of 8192 words are missing");

    assert_eq!(signals(&check(&plain(2, "fault 0 1 drop way=signal"), "", 0), (0, 1)), Value::Null);
    assert_eq!(
        check(&plain(2, "fault 0 1 crash way=signal"), "", 1).with_verdict("error"),
        [(0, 1)]
    );
    let soaked = check(&plain(4, "fault 0 1 zeros way=signal via=ipc"), "--soak 1ms", 1);
    assert_eq!(soaked.with_verdict("broken"), [(0, 1)]);
}

#[test]
fn exclusive_mode_is_tested_across_processes() {
    let rig = plain(3, "gpu 0-2 exclusive=yes");
    let run = check(&rig, "--strict --soak 1ms", 0);
    assert_eq!(across(&run, (2, 1)), ["ok"; 2]);
    assert_eq!(run.findings(), [""; 0]);
    let run = check(&plain(3, "gpu 0-2 exclusive=yes\nfault 2 1 zeros via=ipc"), "", 1);
    assert_eq!((run.with_verdict("broken"), run.with_verdict("ok").len()), (vec![(2, 1)], 5));
}

#[test]
fn multicast_is_bound_where_it_is_claimed() {
    for (claim, binds, found) in [
        ("", 0, ""),
        ("driver multicast=0", 3, ""),
        ("driver multicast=401", 1, "multicast-fails:warning"),
    ] {
        let rig = plain(3, &format!("nvswitch 0-2 links=18\n{claim}")).recording_calls();
        assert_eq!(check(&rig, "", 0).findings().concat(), found);
        let count = rig.calls().iter().filter(|call| *call == "cuMulticastBindMem").count();
        assert!(count >= binds && (count == 0) == claim.is_empty());
        assert_eq!(rig.violations(), [""; 0]);
    }
}
