//! `--soak`.

use super::*;

#[test]
fn a_soak_counts_a_fault_that_the_first_test_misses() {
    let faults = "fault 0 1 flip way=kernel-write via=export after=1 every=1\n\
        fault 2 host drop way=copy-write after=1";
    check(&plain(3, faults), "", 0);

    let rig = plain(3, faults);
    let run = check(&rig, "--soak 300ms --save saved.json", 1);
    assert_eq!(run.with_verdict("broken"), [(0, 1)]);
    assert_eq!(run.findings(), ["p2p-broken:fault", "gpu-faulty:fault"]);
    let soak = &run.pair((0, 1))["across_processes"]["export"]["test"]["soak"];
    assert_eq!(soak["transfers"].as_u64(), soak["failures"].as_u64().map(|failures| 3 * failures));
    assert!(run.json()["soak"]["seconds"].as_f64().unwrap() >= 0.3);
    assert_eq!(rig.violations(), [""; 0]);
    let page = rig.bare("check --from saved.json").gives(1);
    page.says("Kernel write in the soak test by cuMem export: one bit is flipped")
        .says("host memory");
}

#[test]
fn the_table_sets_the_error_counters_beside_each_pairs_failures() {
    let counters = "gpu 0-2 pcie-replays=5 nvlink-replays=5\ngpu 2 pcie-replays=5+700";
    let rig = plain(3, &format!("nvlink 1 2 links=2\n{counters}\nfault 0 2 flip via=ipc after=2"));
    let run = rig.live(&format!("{CHECK} --soak 1ms")).gives(1);
    run.says("GPU1 alone 8 0 0 - GPU2 alone 8 0 700 - GPU0 GPU1 10 0 0 - GPU0 GPU2 10 2 700 ipc");
    run.says("GPU1 GPU2 10 0 0 -")
        .says("Kernel read and kernel write in the soak test by legacy IPC");
}

#[test]
fn even_the_shortest_soak_reaches_every_pair_by_every_mechanism() {
    let run = check(&plain(4, "peers 0 3 status=chipset"), "--soak 1ms", 0);
    for (ends, pair) in run.pairs() {
        let across = |name: &str| &pair["across_processes"][name]["test"];
        let counts = [&pair["test"], across("ipc"), across("export")]
            .map(|trial| trial["soak"]["transfers"].as_u64().unwrap_or(0));
        assert_eq!(counts, if ends == (0, 3) { [1, 0, 0] } else { [4, 3, 3] });
    }
}

#[test]
fn a_crash_in_the_soak_ends_only_its_own_pair() {
    let rig = plain(3, "fault 1 2 crash via=ipc after=2");
    let run = check(&rig, "--soak 1ms", 1);
    assert_eq!((run.with_verdict("error"), run.with_verdict("ok").len()), (vec![(1, 2)], 5));
    assert_eq!(run.pair((2, 0))["across_processes"]["ipc"]["test"]["soak"]["transfers"], 3);
    assert_eq!(run.json()["soak"]["finished"], true);
}

#[test]
fn a_duration_must_be_one() {
    for duration in ["0", "soon", "31d", "1e400"] {
        topo(&format!("check --soak {duration}")).gives(2).warns("such as 90s");
    }
}

#[test]
fn a_test_that_was_asked_for_and_cannot_run_is_no_pass() {
    for flag in ["--soak 5", "--nccl", "--bandwidth", "--concurrent"] {
        let run = topo(&format!("check --example two-io-hubs {flag}")).gives(3);
        run.says("can only run on a live machine");
        plain(2, "").sysfs(&format!("check {flag}")).gives(3);
    }
    topo("check --example one-h200 --bandwidth").gives(0);
    topo("check --example seven-gpu-acs --nccl").gives(1);
}
