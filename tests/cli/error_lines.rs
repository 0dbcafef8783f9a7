//! An error in a text is explained or quoted, and never passed over.

use std::fs;

use proptest::prelude::*;

use crate::support::*;

const MATRIX: &str = "GPU0 X NV4\nGPU1 NV4 X\n";

/// Errors that topo does not know, in the shapes that programs give them. `WORD` makes each one new.
const ERRORS: [&str; 14] = [
    "RuntimeError: WORD went wrong",
    "[rank3]: torch.distributed.DistStoreError: WORD",
    "n1:40:41 [0] proxy.cc:12 NCCL WARN WORD did not answer",
    "ERROR 12-29 03:00:01 [engine.py:1] WORD",
    "srun: error: WORD: task 0 gave up",
    "[E1229 03:00:01.000000000 WORD.cpp:1] stop",
    "F1229 03:00:01.000000 WORD.cc:1] Check",
    "Failed to open WORD",
    "Cuda failure WORD.cu:1: 'unknown'",
    "./WORD: line 3: 77 Segmentation fault (core dumped)",
    "terminate called after throwing an instance of 'WORD'",
    "WORD returned cudaErrorUnknown",
    "[  812.000001] NVRM: WORD: Assertion failed: status == NV_OK",
    "Dec 29 03:00:01 n1 kernel: mlx5_core 0000:01:00.0: WORD failed, status bad",
];

#[test]
fn prose_and_the_noise_of_a_healthy_boot_are_no_errors() {
    let lines = [
        "We get no error, no NCCL WARN and no CUDA error, and nothing failed. The error is:",
        "export TORCH_NCCL_ASYNC_ERROR_HANDLING=1",
        "Vulnerability Tsx async abort: Not affected",
        "[    0.512345] ACPI Error: AE_NOT_FOUND, While resolving a named reference",
        "[    4.100000] nvidia: module verification failed: signature and/or required key missing",
        "n1:1:1 [0] misc/gdrwrap.cc:73 NCCL WARN Failed to open libgdrapi.so - no such file",
    ];
    for line in lines {
        topo("check -").fed(format!("{MATRIX}\n{line}\n"), 0);
    }
}

#[test]
fn what_grep_leaves_of_the_kernels_log_is_read_alone() {
    let loaded =
        "[ 6.100000] NVRM: loading NVIDIA UNIX x86_64 Kernel Module  570.1.02  Mon Mar  2\n";
    topo("check -").fed(loaded, 3).says("shows no error");
    let mismatch = "[ 9.100000] NVRM: API mismatch: the client has the version 570.2.01, but\n   \
        NVRM: this kernel module has the version 570.1.02.  Please\n   NVRM: make sure of it.\n";
    let run = topo("check -").fed(format!("{loaded}{mismatch}"), 3);
    run.says("driver-failed").says("570.2.01, but this kernel module has the version 570.1.02");
    let bar = "NVRM: BAR0 is 0M @ 0x0 (PCI:0000:21:00.0)\n";
    topo("check --strict -").fed(bar, 1).says("0000:21:00.0").says("Above 4G Decoding");
}

#[test]
fn only_a_lack_of_memory_is_blamed_on_the_limit() {
    let check = |why| {
        topo("check -")
            .fed(format!("NCCL WARN Call to ibv_reg_mr_iova2 failed with error {why}\n"), 1)
    };
    check("Cannot allocate memory").says("ulimit -l");
    assert!(!check("Bad address").says("GPUDirect").out.contains("ulimit"));
}

#[test]
fn a_fatal_error_of_a_link_is_a_fault_until_data_has_crossed_it() {
    let xid = "NVRM: Xid (PCI:0000:11:00): 149, NETIR_LINK_EVT Fatal XC0";
    let run = topo("check -").fed(format!("{xid}\n"), 1);
    assert!(!run.says("fatal NVLink errors").out.contains("suspect"), "{}", run.out);
    let rig = plain(2, "nvlink 0 1 links=2");
    fs::create_dir_all(rig.root().join("dev")).unwrap();
    fs::write(rig.root().join("dev/kmsg"), format!("3,1,1,-;{xid}\n")).unwrap();
    rig.live("check --no-live").gives(1);
    rig.live(CHECK).gives(0).says("warning kernel-reports");
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn an_error_line_added_to_a_text_that_passes_is_never_passed_over(
        file in prop::sample::select([fixtures("imports", "txt"), fixtures("measured", "txt"), fixtures("pastes", "txt")].concat()),
        error in prop::sample::select(&ERRORS[..]),
        word in "zq[a-z]{6}",
        place: prop::sample::Index,
    ) {
        let text = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
        let passes = topo("check").arg(&file).output().unwrap().status.success();
        prop_assume!(passes);
        let (mut lines, error) = (Vec::from_iter(text.lines()), error.replace("WORD", &word));
        lines.insert(place.index(lines.len() + 1), &error);
        let changed = tempfile::NamedTempFile::new().unwrap();
        fs::write(&changed, lines.join("\n") + "\n").unwrap();
        let output = topo("check").arg(changed.path()).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        // In the middle of a table, the line may make that unreadable.
        let is_refused = output.status.code() == Some(2);
        prop_assert!(is_refused || !output.status.success() && report.contains(&word), "{error}\n{report}");
    }
}
