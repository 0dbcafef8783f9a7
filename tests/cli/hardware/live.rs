//! The live test on a real GPU, by itself and shown as four. No peer link is crossed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

/// A description of `gpus` GPUs, for which the stand-in hands all work to the real GPU. They
/// have NVLink, so that atomics are claimed.
fn forwarded(gpus: usize, extra: &str) -> Rig {
    let libcuda = stand_in::real_libcuda().expect("no libcuda");
    let links = format!("nvswitch 0-{} links=18 address=none", gpus - 1);
    plain(gpus, &format!("driver forward={}\n{links}\n{extra}", libcuda.display()))
}

#[test]
#[ignore = "needs a GPU"]
fn the_control_passes_with_no_warning_and_replays() {
    let folder = tempfile::tempdir().unwrap();
    let check = |arguments: &str| {
        topo(&format!("check --strict --format json {arguments}")).current_dir(&folder).gives(0)
    };
    let run = check("--concurrent --soak 1s --save saved.json");
    for gpu in run.json()["gpus"].as_object().unwrap().values() {
        assert_eq!(gpu["verdict"], "ok");
        assert_eq!(
            ["own", "host"].map(|memory| gpu[memory]["ways"].as_object().unwrap().len()),
            [4, 4]
        );
        assert!(gpu["host"]["both_directions"]["copy-write"]["gb_per_s"].is_f64());
        assert!(gpu["host"]["soak"]["transfers"].as_u64().unwrap() >= 4);
    }
    assert!(!run.findings().contains(&"rate-above-nominal:note".into()));
    assert_eq!(check("--from saved.json").out, run.out);
}

/// It fails a program in which it saw no CUDA call, so this cannot pass by missing the workers.
fn sanitize(mut command: Command, tool: &str, program: &Path, arguments: &str) {
    let leaks = if tool == "memcheck" { "full" } else { "no" };
    command.args(["--tool", tool, "--leak-check", leaks]);
    command.args(["--target-processes", "all", "--error-exitcode", "9"]);
    command.arg(program).args(arguments.split(' ')).args(["--deadline", "120"]);
    let clean =
        if tool == "racecheck" { "0 errors, 0 warnings" } else { "ERROR SUMMARY: 0 errors" };
    command.gives(0).says(clean);
}

#[test]
#[ignore = "needs a GPU"]
fn compute_sanitizer_is_clean() {
    for tool in ["memcheck", "initcheck", "racecheck", "synccheck"] {
        sanitize(Command::new("compute-sanitizer"), tool, &binary(), "check -i 0 --concurrent");
    }
}

/// The sanitizer must find the real driver under libcuda's name. So the stand-in gets another, and
/// this gives a copy of topo that asks for that.
fn with_libcuda_renamed(rig: &Rig) -> PathBuf {
    // The compiler may store the name in pieces of eight bytes, so only its first piece is changed.
    let mut image = fs::read(binary()).unwrap();
    let places = Vec::from_iter(memchr::memmem::find_iter(&image, b"libcuda."));
    assert!(!places.is_empty());
    for at in places {
        image[at..][..8].copy_from_slice(b"libcudx.");
    }
    fs::copy(binary(), rig.path("topo")).unwrap();
    fs::write(rig.path("topo"), image).unwrap();
    fs::rename(rig.path("lib/libcuda.so.1"), rig.path("lib/libcudx.so.1")).unwrap();
    fs::remove_file(rig.path("lib/libcuda.so")).unwrap();
    rig.path("topo")
}

/// `initcheck` is left out: it cannot see what another process wrote.
#[test]
#[ignore = "needs a GPU"]
fn shown_as_four_gpus_compute_sanitizer_is_clean() {
    let rig = forwarded(4, "");
    let program = with_libcuda_renamed(&rig);
    for tool in ["memcheck", "racecheck", "synccheck"] {
        let mut command = rig.command("compute-sanitizer");
        command.current_dir(rig.path(""));
        sanitize(command, tool, &program, "--sysroot root --driver check");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn shown_as_four_gpus_every_pair_passes_by_every_mechanism() {
    for contexts in ["", "driver own-contexts=yes"] {
        let rig = forwarded(4, contexts).recording_calls();
        for options in ["--buffer-size 64K", "--concurrent --soak 1s"] {
            let run = rig.live(&format!("check --format json {options}")).gives(0);
            assert_eq!(run.with_verdict("ok").len(), 12);
            for (_, pair) in run.pairs() {
                assert_eq!(pair["test"]["atomics"], "ok");
                for mechanism in ["ipc", "export"] {
                    assert_eq!(pair["across_processes"][mechanism]["verdict"], "ok");
                }
            }
        }
        let calls = rig.calls();
        for call in ["cuMemcpyPeerAsync", "cuIpcOpenMemHandle_v2", "cuMemImportFromShareableHandle"]
        {
            assert!(calls.iter().any(|made| made == call), "{call}");
        }
        assert_eq!(rig.violations(), [""; 0]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn shown_as_four_gpus_corruption_is_caught_under_each_mechanism() {
    let faults = [
        ((0, 1), "flip way=kernel-read via=ipc", "ipc"),
        ((0, 2), "drop way=kernel-write via=ipc", "ipc"),
        ((1, 0), "shift way=kernel-read via=export", "export"),
        ((2, 1), "flip way=kernel-write via=export", "export"),
        ((2, 3), "flip way=atomic", "in-process"),
        ((3, 0), "flip way=latency", "in-process"),
        ((3, 2), "flip way=kernel-write via=export after=2", "export"),
    ];
    let lines = faults.map(|((from, to), fault, _)| format!("fault {from} {to} {fault}\n"));
    let run =
        forwarded(4, &lines.concat()).live("check --bandwidth --soak 2s --format json").gives(1);
    assert_eq!(run.with_verdict("broken"), faults.map(|fault| fault.0));
    assert_eq!(run.with_verdict("ok").len(), 5);
    for (ends, _, mechanism) in faults {
        assert_eq!(run.pair(ends)["failed_mechanisms"], serde_json::json!([mechanism]));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn shown_as_four_gpus_the_driver_goes_on_after_workers_are_killed() {
    let rig = forwarded(4, "fault 0 1 hang via=ipc\nfault 2 3 crash via=export");
    let run = rig.live("check --deadline 3 --format json").gives(1);
    assert_eq!((run.with_verdict("hang"), run.with_verdict("error")), (vec![(0, 1)], vec![(2, 3)]));
    assert_eq!(run.with_verdict("ok").len(), 10);
}

#[test]
#[ignore = "needs a GPU"]
fn shown_as_four_gpus_corruption_in_real_memory_is_caught() {
    let faults = [
        ((0, 1), "ones", "kernel-read", "all-ones", 1 << 20),
        ((1, 2), "drop", "kernel-write", "untouched", 1 << 20),
        ((2, 0), "flip", "copy-read", "garbage", 1),
        ((2, 3), "shift", "copy-write", "garbage", 1 << 20),
        ((3, 1), "zeros", "copy-read", "zeros", 1 << 20),
    ];
    let lines =
        faults.map(|((from, to), kind, way, ..)| format!("fault {from} {to} {kind} way={way}\n"));
    let run = forwarded(4, &lines.concat()).live("check --format json").gives(1);
    assert_eq!(run.with_verdict("broken"), faults.map(|fault| fault.0));
    assert_eq!(run.with_verdict("ok").len(), 7);
    for (ends, _, way, shape, words) in faults {
        let damage = &run.pair(ends)["test"]["ways"][way]["outcome"]["wrong"];
        assert_eq!((text(&damage["shape"]), damage["wrong_words"].as_u64()), (shape, Some(words)));
        assert_eq!(damage["first_offset"], if words == 1 { 4100 } else { 0 });
    }
}
