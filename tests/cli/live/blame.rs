//! Only what failed is blamed, and what was proven is kept.

use super::*;

#[test]
fn wrong_data_in_the_latency_reads_is_broken() {
    let rig =
        plain(3, &format!("{NO_CACHE}\nfault 0 1 flip way=latency\nfault 1 2 sticky way=latency"));
    let run = check(&rig, "--bandwidth", 1);
    assert_eq!(
        (run.with_verdict("broken"), run.with_verdict("error")),
        (vec![(0, 1)], vec![(1, 2)])
    );
    assert_eq!(run.pair((1, 2))["test"]["mishap"]["step"], "latency");
    run.says("Single reads: every word is garbage");
}

#[test]
fn a_failed_read_back_keeps_the_damage() {
    let run =
        check(&plain(2, "fault 0 1 zeros way=kernel-write\nfault 0 1 crash way=read-back"), "", 1);
    assert_eq!((run.with_verdict("broken"), run.with_verdict("ok")), (vec![(0, 1)], vec![(1, 0)]));
    let test = &run.pair((0, 1))["test"];
    assert_eq!(test["ways"]["kernel-write"]["outcome"]["wrong"]["shape"], "zeros");
    assert_eq!(test["mishap"]["step"], "read-back");
}

/// The control and the reading of its links take 14 fills.
#[test]
fn a_gpu_that_fails_to_fill_its_own_memory_gets_no_pair_blamed() {
    let run = check(&plain(3, "fault 1 own sticky way=fill after=14"), "", 1);
    assert_eq!((run.with_verdict("error"), run.with_verdict("ok")), (vec![], vec![(0, 2), (2, 0)]));
    assert_eq!(run.json()["gpus"]["0000:21:00.0"]["own"]["mishap"]["step"], "fill");
}

#[test]
fn a_refusal_to_enable_the_other_direction_is_not_this_ones_fault() {
    let run = check(&plain(2, "peers 1 0 enable-error=217"), "", 1);
    assert_eq!((run.with_verdict("ok"), run.with_verdict("error")), (vec![(0, 1)], vec![(1, 0)]));
}

#[test]
fn a_workers_last_words_reach_the_report() {
    // An emulator adds a line of its own before the closing quote.
    plain(2, "fault 0 1 crash")
        .live(CHECK)
        .gives(1)
        .says("last output was \"libcuda: a modelled crash");
}

#[test]
fn links_are_read_while_data_moves() {
    let tree = "package 0 cpus=0-3\nnode 0 cpus=0-3\nroot 0000:00 node=0\n\
        \x20 0000:00:01.0 root-port link=gen1x16\n    0000:01:00.0 gpu link=gen1x16";
    let findings = |state| check(&Rig::new(&format!("{tree}\ngpu 0 {state}\n")), "", 0).findings();
    assert_eq!(findings("dozes=yes"), [""; 0]);
    assert_eq!(findings("stuck=yes"), ["link-degraded:warning"]);
}

#[test]
fn a_single_pair_is_spoken_of_in_the_singular() {
    check(&plain(2, "fault 0 1 zeros"), "", 1).says("the other one works.");
    check(&plain(2, "peers 1 0 cuda=no"), "", 0)
        .says("the one ordered GPU pair that supports it; the other one does not support it.");
}
