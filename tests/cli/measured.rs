//! What other programs measured, and what lies beside the matrix in a report.

use std::fs;

use serde_json::json;

use crate::support::*;

const MATRIX: &str = "--from tests/fixtures/imports/matrix.txt";

fn fixture(name: &str) -> String {
    fs::read_to_string(repository("tests/fixtures/measured").join(name)).unwrap()
}

#[test]
fn speed_alone_passes_no_pair() {
    let text = fixture("p2p-test.txt");
    let run = topo("check - --format json").fed(&text, 0);
    assert_eq!(run.with_verdict("ok"), []);
    assert_eq!(run.with_verdict("unsupported").len(), 6);
    assert_eq!(run.pair((0, 1))["test"]["ways"]["copy-write"]["gb_per_s"], 48.25);
    // With no labels, a pair that is four times as fast as another accuses nobody.
    assert_eq!(run.findings(), [""; 0]);

    let run = topo(&format!("check --from - {MATRIX}")).fed(&text, 0);
    assert!(
        run.out.starts_with(
            "4 x NVIDIA Example. Read from the input: the matrix and p2pBandwidthLatencyTest.\n"
        ),
        "{}",
        run.out
    );
    run.says("Wrong data can arrive just as fast").says("the usual suspect is the IOMMU");
}

#[test]
fn peer_access_that_is_slower_than_none_is_a_warning() {
    let run = topo("check --strict -").fed(fixture("p2p-test.txt").replace("12.50", " 2.50"), 1);
    run.says("slow-pair")
        .says("a copy through host memory gets 10.5")
        .says("export NCCL_P2P_DISABLE=1");
}

#[test]
fn kernels_that_crawl_beside_copies_get_a_note() {
    let copies = fixture("nvbandwidth.txt");
    let kernels = copies[copies.find("Running device_to_device").unwrap()..].replace("_ce", "_sm");
    for (rate, findings) in [("6.50", &[][..]), ("1.25", &["slow-kernels:note"])] {
        let text = copies.clone() + &kernels.replace("12.50", rate);
        assert_eq!(topo("check - --format json").fed(text, 0).findings(), findings);
    }
}

#[test]
fn a_module_is_not_suspected_of_acs() {
    let list = "GPU 0: NVIDIA B200 (UUID: GPU-0)\nGPU 1: NVIDIA B200 (UUID: GPU-1)\n";
    topo("check -").fed(list, 0).says("the usual suspect is a link that is down");
}

#[test]
fn nvbandwidth_gives_the_same_as_text_and_as_json() {
    let [text, json] = ["nvbandwidth.txt", "nvbandwidth.json"]
        .map(|name| topo("check - --format json").fed(fixture(name), 0));
    assert_eq!(text.json(), json.json());
    assert_eq!(text.with_verdict("ok").len(), 6);
    text.says("nvbandwidth received correct data for 6 of 12");

    let failed =
        fixture("nvbandwidth.txt") + "Invalid value when checking the pattern at <0x7f00>\n";
    let run = topo("check - --format json").fed(failed, 1);
    assert_eq!((run.findings(), run.with_verdict("ok")), (vec!["p2p-broken:fault".into()], vec![]));
}

#[test]
fn simple_p2p_speaks_for_its_one_pair() {
    let failed = fixture("simple-p2p.txt");
    assert_eq!(
        topo("check - --format json").fed(&failed, 1).with_verdict("broken"),
        [(0, 1), (1, 0)]
    );
    let run = topo(&format!("check --from - {MATRIX}")).fed(&failed, 1);
    run.says("that order is assumed").says("export NCCL_P2P_DISABLE=1");
    assert!(!run.out.contains("No data transfer was tested"), "{}", run.out);

    let (start, _) = failed.split_once("Verification").unwrap();
    let passed = topo("check - --format json").fed(format!("{start}Test passed\n"), 0);
    assert_eq!(passed.with_verdict("ok"), [(0, 1), (1, 0)]);
    topo("check -").fed(start, 3).says("the program hung, or the text is cut off");
}

#[test]
fn ranks_are_set_beside_the_labels() {
    let run = topo(&format!("check --from - {MATRIX}")).fed(fixture("topology-query.txt"), 0);
    run.says("GPU0 X NV2/0 NODE/1 SYS/no");
}

#[test]
fn the_xml_of_nvidia_smi_says_what_its_text_does() {
    let text = topo("check --format json tests/fixtures/imports/query.txt").gives(0);
    assert_eq!(topo("check --format json -").fed(fixture("query.xml"), 0).json(), text.json());
}

#[test]
fn only_many_old_errors_are_a_warning() {
    let text = fixture("nvlink-errors.txt");
    topo("check --strict -").fed(&text, 1).says("link-errors (GPU1)");
    topo("check --strict -").fed(text.replace("40000", "4"), 0);

    let blackwell = |recoveries: u32| {
        format!(
            "GPU 0: NVIDIA Example (UUID: GPU-0)\n\t Link 0: Total link recovery events: {recoveries}\n\t Link 0: Tx packets: 987654321"
        )
    };
    topo("check --strict -").fed(blackwell(505), 1).says("505 NVLink recoveries");
    topo("check --strict -").fed(blackwell(2), 0);
}

#[test]
fn the_environment_beside_a_matrix_counts() {
    let text = fixture("environment.txt");
    topo("-").fed(&text, 0).says("NVIDIA Example");
    let run = topo("nccl - --format json").fed(&text, 0);
    assert_eq!(run.json()["p2p_level"], json!({ "level": "SYS", "set_by": "NCCL_P2P_LEVEL" }));
    run.says("assumes that the driver allows peer access");
}

#[test]
fn each_known_message_alone_gets_its_answer() {
    let table = fs::read_to_string(repository("data/messages.tsv")).unwrap();
    for row in table.lines().filter(|line| !line.starts_with('#')) {
        let [words, _, code, _, cause, ..] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        if code != "-" && code != "harmless" {
            topo("check -")
                .fed(
                    format!("node7: {words} (more)\n"),
                    if code == "driver-failed" { 3 } else { 1 },
                )
                .says(code)
                .says(cause)
                .says("Do this now:");
        }
    }
    topo("check -").fed("Nothing here.\n", 2).warns("nvbandwidth");
}

#[test]
fn a_nic_of_no_known_node_is_not_called_near() {
    let matrix = "GPU0 GPU1 NIC0 CPU Affinity NUMA Affinity\nGPU0 X PIX SYS 0-7 0\nGPU1 PIX X SYS 0-7 0\nNIC0 SYS SYS X\n";
    assert_eq!(
        topo("nccl - --format json").fed(matrix, 0).json()["gpus"]["GPU0"]["nic_path"],
        "SYS"
    );
}

#[test]
fn a_later_run_or_an_unused_table_cannot_hide_trouble() {
    let (text, json, p2p) =
        (fixture("nvbandwidth.txt"), fixture("nvbandwidth.json"), fixture("p2p-test.txt"));
    let failed = r#"{"nvbandwidth": {"error": "[CUDA_ERROR_UNKNOWN] in expression"}}"#;
    let cases = [
        (format!("{json}\n{failed}"), "contains an error"),
        (text.replace("48.25", " 4.25") + &text, "one run got 4.2 GB/s"),
        (text.clone() + &text.replace("48.25", " 4.25"), "one run got 4.2 GB/s"),
        (p2p.clone() + &p2p.replace("48.25", "11.25"), "one run got 11.2 GB/s"),
        (text.clone() + "Running all_to_one_write_ce.\n", "an incomplete table"),
        (
            p2p.clone() + "Bidirectional P2P=Enabled Bandwidth Matrix (GB/s)\n D\\D 0 1 2 3\n",
            "an incomplete table",
        ),
        (p2p.clone() + "P2P=Enabled Latency (P2P Writes) Matrix (us)\n", "an incomplete table"),
    ];
    for (text, words) in cases {
        topo("check -").fed(text, 3).says(words);
    }
    topo("check -").fed(text.clone() + &text.replace("48.25", "47.00"), 0);
}

#[test]
fn nvbandwidth_that_was_told_to_skip_the_check_passes_no_pair() {
    for (flags, passed) in [("-sv", 0), ("-vs", 0), ("--skipVerification", 0), ("-v -t 4", 6)] {
        let text = format!("$ ./nvbandwidth {flags}\n{}", fixture("nvbandwidth.txt"));
        assert_eq!(topo("check - --format json").fed(text, 0).with_verdict("ok").len(), passed);
    }
}

#[test]
fn one_gpu_far_behind_all_others_is_slow_without_any_label() {
    let with_last = |rate| fixture("nvbandwidth.txt").replace("12.25\n", &format!("{rate}\n"));
    topo("check --strict --format line -").fed(with_last("1.22"), 1).says("slow-pair on GPU3:");
    // A slot with a quarter of the lanes is a design.
    topo("check --strict -").fed(with_last("3.10"), 0);
}
