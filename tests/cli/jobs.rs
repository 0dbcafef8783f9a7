//! `topo check job.log`: which rank failed first, and whose fault that was.

use std::fs;
use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use itertools::Itertools;
use proptest::prelude::*;

use crate::support::*;

/// Each log, with the finding that it must give and the words that name the planted fault.
const PLANTED: [(&str, &str, &str); 15] = [
    ("data", "job-fails node1 1", "FileNotFoundError"),
    ("killed", "job-fails node1 1", "SIGKILL"),
    ("memory", "job-fails node2 2", "out of memory"),
    ("late", "job-fails 2", "ank 2"),
    ("late-rank-0", "job-fails node0 0", "never joined"),
    ("other-call", "job-fails", "different collectives"),
    ("new-nccl", "nodes-differ node1", "2.32.7"),
    ("protocol", "nodes-differ node2", "NCCL_PROTO"),
    ("docker-bridge", "network-fails", "NCCL_SOCKET_IFNAME=eth0"),
    ("bridge-on-one-node", "network-fails", "NCCL_SOCKET_IFNAME"),
    ("loopback", "network-fails node0 node1 node2", "loopback"),
    ("mtu", "network-fails", "node2"),
    ("roce-retries-exceeded", "network-fails", "NCCL_IB_GID_INDEX"),
    ("no-such-interface", "nccl-fails", "NCCL_SOCKET_IFNAME"),
    ("no-infiniband", "nccl-fails", "NCCL_NET"),
];

fn log(name: &str) -> String {
    fs::read_to_string(repository(format!("tests/fixtures/jobs/{name}.log"))).unwrap()
}

/// The faults of a report in JSON, each with the hosts and ranks that it blames.
fn blamed(run: &Run) -> String {
    let json = run.json();
    let faults = items(&json["findings"]).filter(|finding| finding["severity"] == "fault");
    let described = faults.map(|fault| {
        let hosts = items(&fault["hosts"]).map(|host| text(host).to_owned());
        let ranks = items(&fault["ranks"]).map(ToString::to_string);
        [text(&fault["code"]).to_owned()].into_iter().chain(hosts).chain(ranks).join(" ")
    });
    described.format("; ").to_string()
}

fn blamed_in(log: impl AsRef<[u8]>) -> String {
    blamed(&topo("check - --format json").fed(log, 1))
}

#[test]
fn each_planted_fault_is_named_with_its_host_and_rank() {
    for (name, expected, words) in PLANTED {
        let found = blamed_in(log(name));
        assert!(found.starts_with(expected) && !found.contains(';'), "{name}: {found}");
        topo("check -").fed(log(name), 1).says(words);
    }
}

#[test]
fn the_first_failure_is_quoted_with_its_line_number() {
    let log = log("data");
    let line = log.lines().position(|line| line.contains("FileNotFoundError")).unwrap() + 1;
    for line_break in ["\n", "\r\n", "\r"] {
        let run = topo("check -").fed(log.replace('\n', line_break), 1);
        run.says(&format!("line {line}")).says("/data/shard-00003.bin");
    }
}

#[test]
fn a_healthy_log_passes_and_says_how_nccl_was_set_up() {
    let run = topo("check --strict -").fed(log("healthy-info"), 0);
    run.says("2.28.9").says("node2").says("TCP");
}

#[test]
fn a_log_that_shows_only_a_consequence_blames_nobody() {
    let log = log("killed");
    let of_a_survivor = log.lines().filter(|line| line.contains("node2:")).join("\n");
    let run = topo("check - --format json").fed(&of_a_survivor, 3);
    assert_eq!(blamed(&run), "");
    topo("check -").fed(&of_a_survivor, 3).says("node1");
    topo("check -").fed(self::log("loopback-without-debug"), 3).says("NCCL_DEBUG=INFO");
}

#[test]
fn a_server_that_stalls_silently_gets_the_open_suspects() {
    topo("check -").fed(log("server-stalls-silently"), 0).says("ACS").says("IOMMU");
}

#[test]
fn an_error_is_found_though_another_rank_wrote_into_its_line() {
    let glued = "[rank1]: ValueError: bad shapenode0:1:2 [0] NCCL INFO Connected all rings\n";
    assert_eq!(blamed_in(glued), "job-fails 1");
}

#[test]
fn only_a_different_error_is_listed_as_another() {
    let first = "[rank0]: RuntimeError: CUDA out of memory. Tried to allocate 2 GiB\n";
    let torn = "[rank1]: : CUDA out of memory. Tried to allocate 2 GiB\n";
    let run = topo("check -").fed([first, torn].concat(), 1);
    assert!(!run.out.contains("another error"), "{}", run.out);
    topo("check -").fed([first, "[rank1]: KeyError: 'loss'\n"].concat(), 1).says("another error");
}

#[test]
fn a_file_for_each_node_gives_the_same_answer_as_one_file() {
    let (folder, whole) = (tempfile::tempdir().unwrap(), log("protocol"));
    for node in 0..3 {
        let marks = [format!("node{node}:"), format!("[rank{node}]")];
        let own = whole.lines().filter(|line| marks.iter().any(|mark| line.contains(mark)));
        fs::write(folder.path().join(format!("{node}.out")), own.format("\n").to_string()).unwrap();
    }
    let run = topo("check --format json 0.out 1.out 2.out").current_dir(&folder).gives(1);
    assert_eq!(blamed(&run), blamed_in(whole));
}

#[test]
fn a_snapshot_keeps_the_diagnosis_and_no_secret() {
    let secret = "hf_aBcDeFgHiJkLmNoPqRsTuVwXyZ01234567";
    let log = log("data").replace("00003.bin'", &format!("00003.bin?token={secret}'"));
    let log = format!("export WANDB_API_KEY={secret}\ncustomer Acme, run 7\n{log}");

    let snapshot = topo("snapshot -").fed(&log, 0).out;
    assert!(!snapshot.contains(secret) && !snapshot.contains("Acme"), "{snapshot}");
    assert!(!topo("check --verbose -").fed(&log, 1).out.contains(secret));
    assert_eq!(blamed_in(&snapshot), "job-fails node1 1");

    let anonymous = topo("snapshot --anonymous -").fed(&log, 0).out;
    assert!(!anonymous.contains("node1") && !anonymous.contains("shard"), "{anonymous}");
    let found = blamed_in(anonymous);
    assert!(found.starts_with("job-fails") && found.ends_with(" 1"), "{found}");
}

#[test]
fn a_quoted_line_cannot_steer_the_terminal_or_the_markup() {
    let log = log("data").replace("No such file", "\x1b]0;title\x07<img src=x> No such file");
    assert!(!topo("check -").fed(&log, 1).out.contains(['\x1b', '\x07']));
    for format in ["markdown", "junit"] {
        let out = topo(&format!("check - --format {format}")).fed(&log, 1).out;
        assert!(!out.replace("\\<", "").contains("<img"), "{out}");
    }
}

#[test]
fn a_failure_far_past_the_limit_of_other_files_is_found_in_gzip() {
    let log = log("data");
    let (start, end) = log.split_at(log.find("step 0").unwrap());
    // Members of gzip can follow each other, so the middle is packed only once.
    let packed = |text: &str| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let middle = packed(
        &"step 1 rank 0 loss 1.000 and thirty-nine more bytes of progress.\n".repeat(1 << 14),
    );
    let file = [packed(start), middle.repeat(66), packed(end)].concat();

    let line = log.lines().position(|line| line.contains("FileNotFoundError")).unwrap() + 1;
    topo("check -").fed(file, 1).says(&format!("line {}", line + (66 << 14)));
}

#[test]
fn a_line_is_found_whole_where_the_log_is_split_between_threads() {
    let log = log("data");
    let error = log.find("FileNotFoundError").unwrap();
    for before_the_split in [0, 1, 8, 17, 90] {
        let padding = "\n".repeat((128 << 10) - error - before_the_split);
        let line = padding.len() + log[..error].matches('\n').count() + 1;
        let run = topo("check -").fed(padding + &log, 1);
        run.says(&format!("Rank 1 on node1 failed first, at line {line}: \"FileNotFoundError"));
    }
}

#[test]
fn a_log_past_the_limit_is_refused_without_reading_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, log("data")).unwrap();
    file.as_file().set_len(17 << 30).unwrap();
    topo("check").arg(file.path()).gives(2).warns("16 GiB");
}

/// The lines of a log by the node that wrote them. A line without a name continues the one before.
fn by_node(log: &str) -> [Vec<&str>; 3] {
    let (mut nodes, mut writer) = (<[Vec<&str>; 3]>::default(), 0);
    for (number, line) in log.lines().enumerate() {
        // torchrun names its host only in the summary that follows its first line.
        let summary = log.lines().skip(number).find(|line| line.starts_with("  host"));
        let naming = summary.filter(|_| line.contains("failed (exitcode")).unwrap_or(line);
        let place = |node: usize| {
            let marks = [format!("node{node}:"), format!("[rank{node}]"), format!(": node{node}")];
            marks.iter().filter_map(|mark| naming.find(mark)).min()
        };
        writer = (0..3)
            .filter(|&node| place(node).is_some())
            .min_by_key(|&node| place(node))
            .unwrap_or(writer);
        nodes[writer].push(line);
    }
    nodes
}

const CONSEQUENCES: [&str; 4] = [
    "node0:1204:1630 [0] misc/socket.cc:72 NCCL WARN socketProgress: Connection closed by remote peer node2<40112>",
    "[rank0]: torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:3690, remote process exited or there was a network error, NCCL version 2.28.9",
    "[rank0]:[E1229 20:06:12.1 ProcessGroupNCCL.cpp:688] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=4, OpType=ALLREDUCE, NumelIn=1, NumelOut=1, Timeout(ms)=25000) ran for 25001 milliseconds before timing out.",
    "srun: error: node0: task 0: Terminated",
];

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn order_prefixes_and_consequences_never_change_who_is_blamed(
        name in prop::sample::select(vec!["data", "memory", "killed", "new-nccl", "protocol"]),
        seed: u64,
        launcher in 0..4,
        consequences in prop::collection::vec(prop::sample::select(&CONSEQUENCES[..]), 0..5),
    ) {
        let (log, mut random) = (log(name), fastrand::Rng::with_seed(seed));
        let mut nodes = by_node(&log).map(|lines| lines.into_iter().peekable());
        let mut mixed = Vec::new();
        while nodes.iter_mut().any(|lines| lines.peek().is_some()) {
            let node = random.usize(..3);
            mixed.extend(nodes[node].by_ref().take(random.usize(1..30)).map(|line| (node, line)));
        }
        mixed.extend(consequences.into_iter().map(|line| (0, line)));

        let prefixed = mixed.into_iter().map(|(node, line)| match launcher {
            0 => format!("{line}\n"),
            1 => format!("{node}: {line}\n"),
            2 => format!("[1,{node}]<stderr>:{line}\n"),
            _ => format!("node{node}: {line}\n"),
        });
        prop_assert_eq!(blamed_in(prefixed.collect::<String>()), blamed_in(&log));
    }
}
