//! The live test, against the strict stand-in libcuda.

mod blame;
mod eligibility;
mod hangs;
mod limits;
mod mechanisms;
mod nccl;
mod processes;
mod random;
mod soak;

use std::fs;

use gpu_topo::{Error, LiveTest, Probe};
use serde_json::Value;

use crate::support::*;

const WAYS: [&str; 4] = ["kernel-read", "kernel-write", "copy-read", "copy-write"];

fn check(rig: &Rig, options: &str, status: i32) -> Run {
    rig.live(&format!("{CHECK} --format json {options}")).gives(status)
}

/// Lets a timed test keep to the smallest buffer.
const NO_CACHE: &str = "gpu 0-2 l2-mib=0";

/// Injects a fault into one way of the pair 1 to 2, and asserts that it alone is blamed.
fn outcome_of(fault: &str, way: &str, verdict: &str) -> Value {
    let rig = plain(3, &format!("driver stage-one-way=yes\nfault 1 2 {fault} way={way}"));
    let run = check(&rig, IMPATIENT, 1);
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
    let run = check(&plain(3, "peers 0 1 enable-error=705"), "", 1);
    assert_eq!((run.with_verdict("error"), run.with_verdict("ok").len()), (vec![(0, 1)], 5));
    run.says("Enabling peer access: cuCtxEnablePeerAccess failed with error 705");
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
    let mut passes = Vec::new();
    for skipped in 0..=count {
        fs::write(
            rig.path("machine.txt"),
            format!("{description}\ndriver skip-any-sync={skipped}\n"),
        )
        .unwrap();
        fs::write(rig.path("synchronisations"), "").unwrap();
        // Without its own, a signal only runs out of time.
        let output = rig.live(&format!("{CHECK} --format json")).output().unwrap();
        let signals = String::from_utf8_lossy(&output.stdout).matches(r#""signals": "ok""#).count();
        passes.extend((output.status.success() && signals == 2).then_some(skipped));
    }
    // Each of the two senders waits for its receiver's kernel, which follows the fill on one stream.
    assert!(
        matches!(passes[..], [first, _, last] if first + 6 >= count && last == count),
        "{passes:?} of {count}"
    );
}

#[test]
fn no_live_makes_no_context() {
    let rig = Rig::named("cube-mesh", "fault 0 1 ones").recording_calls();
    rig.live("check --no-live")
        .gives(0)
        .says("no data transfer was tested")
        .says("X NV1/1 NV1/1 NV2/0 NV2/0 PHB/no");
    assert!(!rig.calls().iter().any(|call| call.contains("Ctx")));
}

/// Ten GPUs also exceed PCIe's eight peers, unless access is disabled again after each pair.
#[test]
fn each_gpu_gets_two_contexts_and_few_buffers_and_frees_them() {
    let rig = plain(10, "").recording_calls();
    rig.live(CHECK).gives(0);
    let calls = rig.calls();
    let named = |name: &'static str| calls.iter().filter_map(move |call| call.strip_prefix(name));
    for name in ["cuDevicePrimaryCtxRetain", "cuModuleLoadData", "cuMemAlloc_v2", "cuMemHostAlloc"]
    {
        assert_eq!(named(name).count(), 20, "{name}");
    }
    // The contexts are left to the end of their processes, so the stand-in cannot look for leaks.
    for (made, freed) in [
        (&["cuMemAlloc_v2"][..], "cuMemFree_v2"),
        (&["cuMemHostAlloc"], "cuMemFreeHost"),
        (&["cuModuleLoadData"], "cuModuleUnload"),
        (&["cuStreamCreate"], "cuStreamDestroy_v2"),
        (&["cuIpcOpenMemHandle_v2"], "cuIpcCloseMemHandle"),
        (&["cuMemCreate", "cuMemImportFromShareableHandle"], "cuMemRelease"),
        (&["cuMemAddressReserve"], "cuMemAddressFree"),
        (&["cuMemMap"], "cuMemUnmap"),
    ] {
        let count: usize = made.iter().map(|name| named(name).count()).sum();
        assert_eq!((count > 0, count), (true, named(freed).count()), "{freed}");
    }
    let bytes: u64 = named("cuMemAlloc_v2 ")
        .chain(named("cuMemHostAlloc "))
        .map(|size| size.parse::<u64>().unwrap())
        .sum();
    assert!(bytes / 10 < 6 * (64 << 10));
    assert_eq!(rig.violations(), [""; 0]);
}

#[test]
fn a_saved_check_gives_the_same_report() {
    let rig = plain(4, "fault 0 1 shift\nfault 1 0 crash\ngpu 2 processes=1");
    for options in ["--format table", "--format markdown", "--format json", "--format junit"] {
        let live = rig.live(&format!("{CHECK} -i 0,1,2 --save saved.json {options}")).gives(1);
        assert_eq!(rig.bare(&format!("check --from saved.json {options}")).gives(1).out, live.out);
    }
    rig.live(&format!("{CHECK} --save /dev/full"))
        .gives(1)
        .says("p2p-broken")
        .warns("cannot write");
}

#[test]
fn verbose_lists_each_pairs_claims_and_ways() {
    let rig =
        plain(2, "nvlink 0 1 links=2\nfault 0 1 zeros way=copy-read\npeers 1 0 status=chipset");
    let run = rig.live(&format!("{CHECK} --verbose")).gives(1);
    run.says("GPU0 GPU1 NV2 yes 0 ok ok ok zeros ok ok ok ok");
    run.says("GPU1 GPU0 NV2 no - no - - ok - - - no: chipset");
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
fn a_program_that_does_not_serve_the_test_is_told_so() {
    assert!(matches!(Probe::new().test(&LiveTest::new()), Err(Error::NotServing)));
}

#[test]
fn a_file_that_cannot_be_written_is_refused_before_the_test() {
    let rig = plain(2, "").recording_calls();
    for (options, cause) in [
        ("--save no/such.json", "cannot write"),
        ("-o root", "cannot write"),
        ("--save ./x -o root/../x", "the same file"),
    ] {
        rig.live(&format!("{CHECK} {options}")).gives(2).warns(cause);
    }
    assert_eq!(rig.calls(), [""; 0]);
}
