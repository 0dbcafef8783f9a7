//! The live test, against the strict stand-in libcuda.

use std::fs;
use std::io::Read;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use gpu_topo::{Error, LiveTest, Probe};
use serde_json::Value;

use crate::support::*;

const WAYS: [&str; 4] = ["kernel-read", "kernel-write", "copy-read", "copy-write"];

fn check(rig: &Rig, options: &str, status: i32) -> Run {
    rig.live(&format!("{CHECK} --format json {options}")).gives(status)
}

/// Injects a fault into one way of the pair 1 to 2, and asserts that it alone is blamed.
fn outcome_of(fault: &str, way: &str, verdict: &str) -> Value {
    let rig = plain(3, &format!("fault 1 2 {fault} way={way}"));
    let run = check(&rig, "--deadline 1.5", 1);
    assert_eq!(
        (run.with_verdict(verdict), run.with_verdict("ok").len()),
        (vec![(1, 2)], 5),
        "{fault} {way}"
    );
    assert_eq!(rig.violations(), [""; 0]);
    let ways = run.pair((1, 2))["test"]["ways"].take();
    for (other, attempt) in ways.as_object().unwrap() {
        assert_eq!(attempt["outcome"] == "ok", other != way, "{fault} {way}");
    }
    ways[way]["outcome"].clone()
}

#[test]
fn wrong_data_is_charged_to_its_pair_way_and_shape() {
    let faults = [
        ("ones", "all-ones"),
        ("zeros", "zeros"),
        ("drop", "untouched"),
        ("flip", "garbage"),
        ("shift", "garbage"),
        ("stale", "garbage"),
    ];
    for (fault, shape) in faults {
        for way in WAYS {
            let damage = &outcome_of(fault, way, "broken")["wrong"];
            let (words, offset) = if fault == "flip" { (1, 4100) } else { (16384, 0) };
            assert_eq!(
                *damage,
                serde_json::json!({
                    "shape": shape, "wrong_words": words, "first_offset": offset,
                    "expected": damage["expected"], "found": damage["found"], "mirrored": false,
                }),
                "{fault} {way}"
            );
        }
    }
}

#[test]
fn a_private_mirror_is_exposed() {
    for way in ["kernel-write", "copy-write"] {
        assert_eq!(outcome_of("mirror", way, "broken")["wrong"]["mirrored"], true);
    }
}

#[test]
fn a_crash_or_an_error_is_charged_to_its_step() {
    for way in WAYS {
        assert!(
            text(&outcome_of("crash", way, "error")["failed"]["error"]["message"])
                .contains("SIGSEGV")
        );
        assert_eq!(outcome_of("sticky", way, "error")["failed"]["error"]["code"], 700);
        assert_eq!(outcome_of("error=9999", way, "error")["failed"]["error"]["code"], 9999);
    }
    let run = check(&plain(3, "peers 0 1 enable-error=711"), "", 1);
    assert_eq!((run.with_verdict("error"), run.with_verdict("ok").len()), (vec![(0, 1)], 5));
    run.says("Enabling peer access: cuCtxEnablePeerAccess failed with error 711");
}

#[test]
fn with_one_pair_hanging_the_others_get_verdicts() {
    assert_eq!(outcome_of("hang", "copy-read", "hang")["failed"]["hang"]["seconds"], 1.5);
}

#[test]
fn with_every_pair_hanging_the_run_ends_after_twelve() {
    let run = check(&plain(5, "fault 0-4 0-4 hang"), "--deadline 0.7", 1);
    assert_eq!((run.with_verdict("hang").len(), run.with_verdict("untested").len()), (12, 8));
    assert_eq!(run.pair((4, 3))["test"]["skipped"]["reason"], "too-many-hangs");
}

#[test]
fn a_wedged_gpus_other_pairs_are_untested_not_blamed() {
    let run = check(&plain(3, "fault 0 1 wedge"), "--deadline 1.5", 1);
    assert_eq!(run.with_verdict("hang"), [(0, 1)]);
    assert_eq!(run.with_verdict("ok"), [(1, 2), (2, 1)]);
    assert_eq!(run.pair((2, 0))["test"]["skipped"]["reason"], "wedged");
}

#[test]
fn a_bad_gpu_is_not_a_bad_link() {
    for memory in ["own", "host"] {
        let run = check(&plain(3, &format!("fault 1 {memory} flip way=kernel-read")), "", 1);
        assert_eq!(run.findings(), ["gpu-faulty:fault"]);
        assert_eq!(
            (run.with_verdict("ok"), run.with_verdict("untested").len()),
            (vec![(0, 2), (2, 0)], 4)
        );
    }
}

#[test]
fn an_unclaimed_pairs_copy_through_the_host_is_verified() {
    let run = check(&plain(2, "peers 0-1 0-1 status=chipset\nfault 1 0 zeros"), "", 1);
    assert_eq!(
        (run.with_verdict("unsupported"), run.with_verdict("broken")),
        (vec![(0, 1)], vec![(1, 0)])
    );
}

/// The stand-in ignores each synchronisation in turn. One that nothing depended on would pass.
#[test]
fn every_synchronisation_is_needed() {
    let rig = plain(2, "").recording_calls();
    check(&rig, "", 0);
    let count = rig.calls().iter().filter(|call| *call == "cuStreamSynchronize").count();
    assert!(count > 50);
    let description = fs::read_to_string(rig.path("machine.txt")).unwrap();
    for skipped in 0..=count {
        fs::write(rig.path("machine.txt"), format!("{description}\ndriver skip-sync={skipped}\n"))
            .unwrap();
        check(&rig, "", (skipped < count).into());
    }
}

#[test]
fn what_cannot_be_tested_is_not_a_pass() {
    let cases = [
        ("gpu 1 processes=2", "busy"),
        ("gpu 1 used-mib=40000", "busy"),
        ("gpu 1 open-error=46", "exclusive-mode"),
        ("gpu 1 open-error=2", "out-of-memory"),
        ("gpu 1 alloc-error=2", "out-of-memory"),
        ("gpu 1 module-error=221", "no-ptx-compiler"),
        ("gpu 1 open-error=9999", "unusable"),
        ("gpu 1 mig=yes", "mig"),
    ];
    for (line, reason) in cases {
        let rig = plain(3, line);
        let run = check(&rig, "", 3);
        assert_eq!(run.json()["gpus"]["0000:21:00.0"]["own"]["skipped"]["reason"], reason);
        assert_eq!((run.with_verdict("ok"), rig.violations()), (vec![(0, 2), (2, 0)], vec![]));
        check(&rig, "-i 0,2", 0);
    }
    check(&plain(2, "driver confidential=yes"), "", 3).says("confidential-computing");
    check(&plain(2, "").without_library("libcuda"), "", 3).says("libcuda");
    check(&plain(2, "").without_symbols(&["cuMemcpyPeerAsync"]), "", 3)
        .says("libcuda lacks cuMemcpyPeerAsync");
    check(&plain(2, "driver cuda-hang=yes"), "--init-deadline 1", 3)
        .says("CUDA gave no answer in 1 s");
}

#[test]
fn seven_busy_gpus_of_eight_is_not_a_pass() {
    let rig = Rig::named("nvswitch", "gpu 1-7 processes=1").recording_calls();
    rig.live(CHECK).gives(3).says("not a pass: 7 of 8 GPUs").says("GPU1-7: busy");
    assert_eq!(rig.calls().iter().filter(|call| *call == "cuDevicePrimaryCtxRetain").count(), 1);
    assert_eq!(check(&rig, "--include-busy", 0).with_verdict("ok").len(), 56);
}

#[test]
fn gpus_are_joined_by_address_not_by_index() {
    let rig = plain(3, "driver cuda-order=2,0,1\nfault 0 1 ones");
    assert_eq!(check(&rig, "", 1).with_verdict("broken"), [(0, 1)]);
    rig.live(CHECK).gives(1).says("CUDA ordinals: GPU0=1 GPU1=2 GPU2=0");

    let run =
        rig.live(&format!("{CHECK} --format json")).env("CUDA_VISIBLE_DEVICES", "0,1").gives(3);
    assert_eq!(run.with_verdict("ok"), [(0, 2), (2, 0)]);
    assert_eq!(run.pair((0, 1))["test"]["skipped"]["reason"], "hidden");
    rig.live(CHECK).env("CUDA_VISIBLE_DEVICES", "").gives(3).says("GPU0-2: hidden from CUDA");
}

#[test]
fn no_live_makes_no_context() {
    let rig = Rig::named("cube-mesh", "fault 0 1 ones").recording_calls();
    rig.live("check --no-live")
        .gives(0)
        .says("no data was tested")
        .says("X NV1/1/? NV1/1/? NV2/0/? NV2/0/? PHB/-/no");
    assert!(!rig.calls().iter().any(|call| call.contains("Ctx")));
}

/// Ten GPUs also exceed PCIe's eight peers, unless access is disabled again after each pair.
#[test]
fn each_gpu_gets_one_context_one_module_and_under_64_mib() {
    let rig = plain(10, "").recording_calls();
    rig.live("check").gives(0);
    let calls = rig.calls();
    let named = |name: &'static str| calls.iter().filter_map(move |call| call.strip_prefix(name));
    for name in ["cuDevicePrimaryCtxRetain", "cuModuleLoadData", "cuMemAlloc_v2", "cuMemHostAlloc"]
    {
        assert_eq!(named(name).count(), 10, "{name}");
    }
    let bytes: u64 = named("cuMemAlloc_v2 ")
        .chain(named("cuMemHostAlloc "))
        .map(|size| size.parse::<u64>().unwrap())
        .sum();
    assert!(bytes / 10 < 64 << 20);
    assert_eq!(rig.violations(), [""; 0]);
}

#[test]
fn a_saved_check_gives_the_same_report() {
    let rig = plain(4, "fault 0 1 shift\nfault 1 0 crash\ngpu 2 processes=1");
    for options in ["--format table", "--format markdown", "--format json", "--format junit"] {
        let live = rig.live(&format!("{CHECK} -i 0,1,2 --save saved.json {options}")).gives(1);
        assert_eq!(rig.bare(&format!("check --from saved.json {options}")).gives(1).out, live.out);
    }
    rig.live(&format!("{CHECK} --save no/folder.json"))
        .gives(2)
        .says("p2p-broken")
        .warns("cannot write");
}

#[test]
fn verbose_lists_each_pairs_claims_and_ways() {
    let rig =
        plain(2, "nvlink 0 1 links=2\nfault 0 1 zeros way=copy-read\npeers 1 0 status=chipset");
    let run = rig.live(&format!("{CHECK} --verbose")).gives(1);
    run.says("GPU0 GPU1 NV2 yes 0 yes ok ok zeros ok ok");
    run.says("GPU1 GPU0 NV2 no - no - - ok - chipset not supported");
}

#[test]
fn junit_fails_the_broken_pairs_and_skips_the_untested() {
    let xml = plain(3, "fault 0 1 ones\ngpu 2 processes=1")
        .live(&format!("{CHECK} --format junit"))
        .gives(1)
        .out;
    assert_eq!((xml.matches("<failure").count(), xml.matches("<skipped").count()), (2, 5), "{xml}");
}

#[test]
fn a_signal_leaves_no_child_behind() {
    let wait_for = |condition: &dyn Fn() -> bool| {
        let start = Instant::now();
        while !condition() {
            assert!(start.elapsed() < Duration::from_secs(20));
            sleep(Duration::from_millis(10));
        }
    };
    for signal in ["INT", "KILL"] {
        let rig = plain(3, "fault 1 0 hang").recording_calls();
        let mut topo =
            rig.live(&format!("{CHECK} --deadline 60")).stdout(Stdio::piped()).spawn().unwrap();
        wait_for(&|| {
            rig.calls().iter().filter(|call| *call == "cuCtxEnablePeerAccess").count() == 3
        });
        let child = fs::read_to_string(format!("/proc/{0}/task/{0}/children", topo.id())).unwrap();
        let state = format!("/proc/{}/stat", child.trim().parse::<u32>().unwrap());

        Command::new("sh").args(["-c", &format!("kill -{signal} {}", topo.id())]).gives(0);
        let mut out = String::new();
        topo.stdout.take().unwrap().read_to_string(&mut out).unwrap();
        if topo.wait().unwrap().code() == Some(3) {
            Run { out, err: String::new() }
                .says("GPU0 X NODE/0/ok NODE/0/ok GPU1 NODE/0/?")
                .says("interrupted");
        } else {
            assert_eq!(signal, "KILL");
        }
        wait_for(&|| fs::read_to_string(&state).map_or(true, |state| state.contains(") Z ")));
    }
}

#[test]
fn a_program_that_does_not_serve_the_test_is_told_so() {
    assert!(matches!(Probe::new().test(&LiveTest::new()), Err(Error::NotServing)));
}
