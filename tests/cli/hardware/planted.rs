//! `check --cluster` with the real NCCL, on three nodes that are network namespaces sharing one GPU.
//!
//! The script `plant` makes the nodes, with one fault. It needs root, `ip` and `unshare`. `TOPO_PLANT`
//! names it, and `TOPO_NEW_NCCL` an NCCL that is newer than PyTorch's.

use std::env;
use std::process::Command;
use std::time::Instant;

use crate::support::*;

/// Each fault, with what the report must say and the most seconds that the launch may take.
const FAULTS: [(&str, &[&str], f64); 9] = [
    ("none", &["3 passed"], 12.0),
    ("docker-bridge", &["br-5f3a91c2", "export NCCL_SOCKET_IFNAME=eth0"], 45.0),
    ("docker-bridge-on-1", &["br-5f3a91c2", "node1", "export NCCL_SOCKET_IFNAME=eth0"], 45.0),
    ("no-such-interface", &["unset NCCL_SOCKET_IFNAME"], 45.0),
    ("loopback", &["loopback", "export NCCL_SOCKET_IFNAME=eth0"], 45.0),
    ("no-infiniband", &["unset NCCL_NET"], 45.0),
    ("protocol-on-2", &["nodes-differ, on 1 node: node2", "unset NCCL_PROTO"], 45.0),
    ("new-nccl-on-1", &["nodes-differ, on 1 node: node1"], 45.0),
    ("mtu-on-2", &["network-fails, on 1 node: node2", "ping"], 60.0),
];

#[test]
#[ignore = "needs a GPU, NCCL, root and the script `plant`"]
fn each_planted_fault_is_named_in_time() {
    let plant = env::var("TOPO_PLANT").expect("the path of `plant`");
    let mut misses = Vec::new();
    for (fault, phrases, most_seconds) in FAULTS {
        let folder = tempfile::tempdir().unwrap();
        let mut launch = Command::new("bash");
        launch.args(["-c", "\"$@\" 3>&2", "-", &plant, fault, "3"]).arg(binary());
        launch.args(["check", "--nccl", "--include-busy", "--cluster"]).arg(folder.path());
        launch.env("NEW_NCCL", env::var("TOPO_NEW_NCCL").unwrap()).env("LIMIT", "200");

        let start = Instant::now();
        let run = launch.gives(0);
        let seconds = start.elapsed().as_secs_f64();
        println!("## {fault}: {seconds:.1} s\n{}{}", run.out, run.err);

        let statuses = [("node0", i32::from(fault != "none")), ("node1", 0), ("node2", 0)];
        let has_statuses = statuses
            .iter()
            .all(|(node, status)| run.err.contains(&format!("{node}: status {status}")));
        let report = Vec::from_iter(run.out.split_whitespace()).join(" ");
        let is_named = phrases.iter().all(|phrase| report.contains(phrase));
        if !is_named || !has_statuses || seconds > most_seconds {
            misses.push(fault);
        }
    }
    assert_eq!(misses, [""; 0]);
}
