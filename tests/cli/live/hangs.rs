//! A hang costs its own pair, and the test gives up on no more than it must.

use super::*;

#[test]
fn with_one_pair_hanging_the_others_get_verdicts() {
    assert_eq!(outcome_of("hang", "copy-read", "hang")["failed"]["hang"]["seconds"], 4.0);
}

#[test]
fn a_wedged_gpus_other_pairs_are_untested_not_blamed() {
    let run = check(&plain(3, "fault 0 1 wedge"), IMPATIENT, 1);
    assert_eq!(run.with_verdict("hang"), [(0, 1)]);
    assert_eq!(run.with_verdict("ok"), [(1, 2), (2, 1)]);
    assert_eq!(run.pair((2, 0))["test"]["skipped"]["reason"], "wedged");
}

#[test]
fn a_class_of_routes_is_left_after_six_hangs_and_the_others_go_on() {
    let rig = plain(7, "nvswitch 0-5 links=6 address=none\nfault 0-5 0-5 hang");
    let run = check(&rig, IMPATIENT, 1);
    let counts = ["hang", "untested", "ok"].map(|verdict| run.with_verdict(verdict).len());
    assert_eq!(counts, [6, 24, 12]);
    assert_eq!(run.pair((5, 0))["test"]["skipped"]["reason"], "too-many-hangs");
}

#[test]
fn one_hanging_gpu_leaves_no_other_pair_untested() {
    let run = check(&plain(6, "fault 2 0-5 hang\nfault 0-5 2 hang"), IMPATIENT, 1);
    assert_eq!((run.with_verdict("hang").len(), run.with_verdict("ok").len()), (3, 20));
    assert!(run.with_verdict("untested").iter().all(|&(from, to)| from == 2 || to == 2));
}

#[test]
fn a_gpu_that_hangs_while_all_are_opened_is_found() {
    let run = check(&plain(3, "fault 1 own hang way=open"), IMPATIENT, 1);
    assert_eq!(run.with_verdict("ok"), [(0, 2), (2, 0)]);
    assert_eq!(run.json()["gpus"]["0000:21:00.0"]["own"]["mishap"]["step"], "open");
}

#[test]
fn one_gpu_that_wedges_in_company_gets_no_healthy_pair_blamed() {
    let rig = plain(3, &format!("{NO_CACHE}\nfault 1 host wedge when=together"));
    let run = check(&rig, &format!("--concurrent {IMPATIENT}"), 1);
    let json = run.json();
    let verdicts: Vec<&str> =
        json["gpus"].as_object().unwrap().values().map(|gpu| text(&gpu["verdict"])).collect();
    assert_eq!(verdicts, ["ok", "hang", "ok"]);
    assert_eq!((run.with_verdict("hang"), run.with_verdict("ok")), (vec![], vec![(0, 2), (2, 0)]));
    assert_eq!(json["gpus"]["0000:11:00.0"]["host"]["together"]["copy-read"]["outcome"], "ok");
}

#[test]
fn pairs_that_were_left_after_their_like_hung_are_not_offered() {
    let rig = plain(4, "fault 0-3 0-3 hang way=kernel-read");
    let run = check(&rig, &format!("{IMPATIENT} --save saved.json"), 1);
    assert_eq!(run.with_verdict("untested").len(), 6);
    assert_eq!(rig.bare("pick 2 --from saved.json").gives(3).out, "");
    rig.live("nccl --checked saved.json -i 0,3").env("NCCL_P2P_LEVEL", "SYS").gives(1);
}
