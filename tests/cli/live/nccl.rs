//! `check --nccl`, against the stand-in NCCL.

use proptest::prelude::*;

use super::*;

/// The setting of each run, and whether it passed.
fn runs(run: &Run) -> Vec<(String, bool)> {
    let typed = |run: &Value| {
        let variables = run["setting"].as_object().unwrap().iter();
        itertools::join(
            variables.map(|(name, value)| format!("{name}={}", value.as_str().unwrap_or("unset"))),
            " ",
        )
    };
    items(&run.json()["nccl_test"]["runs"])
        .map(|run| (typed(run), run["ending"] == "passed"))
        .collect()
}

fn with_nccl(rig: &Rig, options: &str) -> std::process::Command {
    rig.live(&format!("{CHECK} --nccl {options}"))
}

#[test]
fn a_pass_names_the_library_and_what_it_used() {
    let rig = plain(3, "nvlink 0 1-2 links=2").recording_calls();
    check(&rig, "", 0);
    assert!(!rig.calls().iter().any(|call| call.starts_with("nccl")));
    let live = with_nccl(&rig, "--save saved.json").gives(0);
    live.says("NCCL 2.30.0 (")
        .says("using 3 ranks on GPU0-2. NCCL logged these transports: P2P/CUMEM for 3 pairs")
        .says("bus bandwidth");
    assert_eq!(rig.bare("check saved.json").gives(0).out, live.out);
    assert_eq!(rig.violations(), [""; 0]);
    with_nccl(&plain(3, ""), "")
        .gives(0)
        .says("predicts: GPU0 to GPU1 used P2P/CUMEM instead of SHM");
}

#[test]
fn no_library_or_a_wrong_one_is_no_pass() {
    let rig = plain(2, "");
    with_nccl(&rig, "--nccl-library gone.so").gives(3).says("gone.so: cannot open");
    with_nccl(&rig, "")
        .env("VLLM_NCCL_SO_PATH", "libc.so.6")
        .gives(3)
        .says("libc.so.6 is not NCCL");
    let folder = rig.path("venv/lib/python3.12/site-packages/nvidia/nccl/lib");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("libnccl.so.2"), "").unwrap();
    with_nccl(&rig, "").env("VIRTUAL_ENV", rig.path("venv")).gives(3).says("nccl/lib/libnccl.so.2");
}

#[test]
fn a_failure_is_named_with_the_setting_that_mends_it() {
    let cases = [
        (
            "hang rank=1 in=ncclCommInitRank NCCL_NVLS_ENABLE=0",
            "its start: no answer in 32 s. Rank 1 (GPU1) stopped, and the others waited for it.",
            "NCCL_NVLS_ENABLE=0",
        ),
        (
            "wrong in=ncclAllGather NCCL_CUMEM_ENABLE=0",
            "its all-gather: 1 wrong word on GPU0",
            "NCCL_CUMEM_ENABLE=0",
        ),
        ("wrong rank=1 NCCL_IB_DISABLE=1", "its all-reduce: 1 wrong word", "NCCL_IB_DISABLE=1"),
        (
            "wrong in=ncclGroupEnd NCCL_P2P_DISABLE=1",
            "its send/receive: 1 wrong word",
            "NCCL_P2P_DISABLE=1",
        ),
        (
            "error rank=1 says=creating_shared_memory_segment NCCL_SHM_DISABLE=1",
            "--shm-size=1g",
            "NCCL_SHM_DISABLE=1",
        ),
    ];
    for (fault, words, setting) in cases {
        let run = with_nccl(&plain(2, &format!("nccl {fault}")), IMPATIENT).gives(1);
        run.says(words).says(&format!("export {setting}"));
        assert!(!run.out.contains("GDRCopy"));
    }
    with_nccl(&plain(2, "nccl error"), "")
        .gives(1)
        .says("NCCL also failed with each of these settings:")
        .says("; NCCL_NVLS_ENABLE=0;");
}

#[test]
fn a_failure_that_comes_and_goes_is_given_no_cure() {
    let run = with_nccl(&plain(2, "nccl error once=yes"), "").gives(1);
    assert!(!run.says("is intermittent").out.contains("NCCL_NVLS_ENABLE"), "{}", run.out);
}

#[test]
fn nccl_is_never_sent_over_a_pair_that_hung() {
    let run = check(
        &plain(2, "nvlink 0 1 links=2\nfault 0 1 hang way=copy-read"),
        &format!("{IMPATIENT} --nccl"),
        1,
    );
    assert_eq!(
        run.json()["nccl_test"]["runs"][0]["ending"]["skipped"]["reason"],
        "earlier-failure"
    );
    assert_eq!(runs(&run)[1..], [("NCCL_P2P_DISABLE=1".into(), true)]);
}

#[test]
fn a_job_of_two_that_would_take_a_failing_pair_is_named() {
    let rig = plain(3, "set cpu-vendor=AuthenticAMD\nfault 0 1 ones");
    with_nccl(&rig, "")
        .gives(1)
        .says("A job that uses only GPU0 and GPU1 would still use peer access");
}

const CURES: [&str; 5] = [
    "NCCL_NVLS_ENABLE=0",
    "NCCL_CUMEM_ENABLE=0",
    "NCCL_SOCKET_IFNAME=lo",
    "NCCL_P2P_DISABLE=1",
    "NCCL_UNHEARD_OF=1",
];

proptest! {
    #![proptest_config(seeded(8))]

    /// Each fault has its own cure, so only all of those together pass.
    #[test]
    fn the_search_ends_with_the_narrowest_setting_that_passed(
        cures in prop::sample::subsequence(&CURES[..], 1..=2),
        kind in "error|wrong",
    ) {
        let lines: String = cures.iter().map(|cure| format!("nccl {kind} {cure}\n")).collect();
        let run = check(&plain(2, &lines), "--nccl", 1);
        let due = itertools::join(itertools::sorted(cures), " ");
        let passed = runs(&run).into_iter().rfind(|run| run.1).map(|run| run.0);
        prop_assert_eq!(&passed, &(!due.contains("UNHEARD")).then_some(due));
        prop_assert_eq!(run.out.contains("export NCCL_"), passed.is_some());
        run.says(&passed.unwrap_or("NCCL also failed".into()));
    }
}

#[test]
fn a_saved_run_reaches_the_prediction_the_metrics_and_a_fleet() {
    let rig = plain(2, "nccl error NCCL_NVLS_ENABLE=0");
    with_nccl(&rig, "--save a.json").gives(1);
    fs::copy(rig.path("a.json"), rig.path("b.json")).unwrap();
    rig.live("nccl --checked a.json").gives(1).says("passed only with NCCL_NVLS_ENABLE=0.");
    assert_eq!(
        rig.live("nccl --checked a.json --format env").gives(1).out,
        "export NCCL_NVLS_ENABLE='0'\n"
    );
    let tried = runs(&rig.live("nccl --checked a.json --format json").gives(1));
    assert!(tried.contains(&("NCCL_NVLS_ENABLE=0".into(), true)), "{tried:?}");
    let forged = fs::read_to_string(rig.path("a.json")).unwrap().replace("NCCL_NVLS", "NCCL_;id;");
    rig.bare("check -").fed(forged, 2).warns("not a valid NCCL setting");
    rig.bare("check a.json --format prometheus").gives(1).says("nccl-fails");
    rig.bare("check a.json b.json").gives(1).says("nccl-fails");
}

#[test]
fn the_library_is_that_of_the_python_on_the_path() {
    if !has("python3") {
        return;
    }
    let rig = plain(2, "");
    let packages = rig.path("packages");
    fs::create_dir_all(packages.join("nvidia/nccl/lib")).unwrap();
    fs::write(packages.join("nvidia/nccl/lib/libnccl.so.2"), "").unwrap();
    // Importing either would end Python without an answer.
    fs::write(packages.join("torch.py"), "raise SystemExit(1)").unwrap();
    fs::write(rig.path("importlib.py"), "raise SystemExit(1)").unwrap();
    let mut check = with_nccl(&rig, "");
    check.env("PATH", std::env::var("PATH").unwrap()).env("PYTHONPATH", packages);
    check.gives(3).says("packages/nvidia/nccl/lib/libnccl.so.2");
}

#[test]
fn a_slow_rank_is_not_hung_and_the_wait_is_mentioned() {
    let silent_start = "nccl slow in=ncclCommInitRank ms=7000";
    with_nccl(&plain(2, silent_start), "--deadline 1.5")
        .gives(0)
        .warns("still waiting for NCCL's start");
    let busy_step = "nccl slow in=ncclAllGather ms=6000 says=working";
    with_nccl(&plain(2, busy_step), "--deadline 1.5").gives(0);
}

#[test]
fn a_start_that_takes_a_whole_deadline_still_gives_one_variable() {
    let rig = plain(2, "nccl slow in=ncclCommInitRank ms=1800\nnccl error NCCL_P2P_DISABLE=1");
    with_nccl(&rig, "--deadline 1.5 --save a.json").gives(1).says("export NCCL_P2P_DISABLE=1 ");

    // A search that was cut short after all the switches had passed advises none of them.
    let mut saved: Value = serde_json::from_slice(&fs::read(rig.path("a.json")).unwrap()).unwrap();
    saved["runs"].as_array_mut().unwrap().truncate(3);
    let run = topo("check -").fed(saved.to_string(), 1);
    assert!(!run.says("the search ended before").out.contains("export"), "{}", run.out);
}

#[test]
fn the_users_own_variable_is_dropped_and_no_other() {
    let rig = plain(2, "nccl error with=NCCL_NET");
    let mut check = with_nccl(&rig, "");
    let run = check.env("NCCL_NET", "IB").env("NCCL_BUFFSIZE", "1").gives(1);
    assert!(
        !run.says("job's environment. unset NCCL_NET ").out.contains("BUFFSIZE"),
        "{}",
        run.out
    );
}

#[test]
fn a_setting_that_would_harm_several_nodes_never_leads() {
    for cure in ["NCCL_SOCKET_IFNAME=lo", "NCCL_IB_DISABLE=1", "NCCL_NET=Socket"] {
        let rig = plain(2, &format!("nccl error {cure}"));
        let run = with_nccl(&rig, "--save a.json").gives(1);
        run.says("Do this now: NCCL passed")
            .says("only for jobs that run on this machine alone")
            .says(cure);
        assert!(!rig.live("nccl --checked a.json --format env").gives(1).out.contains(cure));
    }
}

#[test]
fn a_crashed_rank_is_named_with_its_last_words() {
    let run = check(&plain(3, "nccl crash rank=2 NCCL_NVLS_ENABLE=0"), "--nccl", 1);
    run.says("a modelled assertion failed");
    assert_eq!(run.json()["findings"][0]["ranks"], serde_json::json!([2]));
}

#[test]
fn an_anonymous_snapshot_keeps_the_diagnosis() {
    let rig =
        plain(2, "nccl error says=creating_shared_memory_segment_/home/ann NCCL_SHM_DISABLE=1");
    with_nccl(&rig, "--anonymous --save a.json").gives(1);
    assert!(!fs::read_to_string(rig.path("a.json")).unwrap().contains("/ann"));
    rig.bare("check a.json").gives(1).says("--shm-size=1g");
}
