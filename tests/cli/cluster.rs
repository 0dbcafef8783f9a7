//! `check --cluster`: nodes that are processes of this machine, with the stand-in drivers and NCCL.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use crate::support::*;

pub(crate) fn start(mut node: Command, rank: usize, size: usize) -> Child {
    node.env("RANK", rank.to_string()).env("WORLD_SIZE", size.to_string());
    node.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn node(rig: &Rig, options: &str) -> Command {
    rig.live(&format!("{CHECK} --nccl --cluster fleet {options}"))
}

fn launch(rig: &Rig, size: usize, options: &str) -> Vec<Child> {
    (0..size).map(|rank| start(node(rig, options), rank, size)).collect()
}

/// The first node reports, with this status, and the others are silent.
#[track_caller]
pub(crate) fn report(nodes: Vec<Child>, status: i32) -> Run {
    let mut runs = nodes.into_iter().map(Run::of);
    let (code, first) = runs.next().unwrap();
    assert_eq!(code, Some(status), "{}\n{}", first.out, first.err);
    runs.for_each(|(code, other)| assert_eq!((code, &*other.out), (Some(0), ""), "{}", other.err));
    first
}

/// Sends a signal to a node once all are past a stage.
pub(crate) fn signal_after(folder: &std::path::Path, stage: &str, node: &Child, signal: &str) {
    let within =
        |folder| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    wait_for(|| {
        within(folder.to_owned())
            .flat_map(within)
            .flat_map(within)
            .any(|run| run.join(stage).join("agreed").exists())
    });
    self::signal(node, signal);
}

pub(crate) fn signal(node: &Child, signal: &str) {
    Command::new("sh").args(["-c", &format!("kill -{signal} {}", node.id())]).gives(0);
}

/// The faults, each with its nodes' files and the devices there.
fn faults(run: &Run) -> Vec<String> {
    let (json, mut faults) = (run.json(), Vec::new());
    for finding in items(&json["findings"]).filter(|finding| finding["fails"] == true) {
        for place in items(&finding["places"]) {
            let nodes = itertools::join(items(&place["nodes"]).map(|node| &text(node)[..8]), " ");
            faults.push(
                format!("{} {nodes} {}", text(&finding["code"]), text(&place["concerns"]))
                    .trim()
                    .into(),
            );
        }
    }
    faults
}

#[test]
fn a_sound_cluster_passes_and_leaves_only_its_snapshots() {
    let rig = plain(2, "");
    let run = report(launch(&rig, 3, ""), 0);
    run.says("Of 3 nodes: 3 passed.")
        .says("NCCL passed among 3 nodes at once")
        .says("GPUDirect RDMA");
    assert_eq!(rig.bare("check fleet").gives(0).out, run.out);
    assert_eq!(fs::read_dir(rig.path("fleet")).unwrap().count(), 3);
    assert_eq!(rig.violations(), [""; 0]);

    report(launch(&rig, 2, ""), 0).says("Of 2 nodes: 2 passed.");
    rig.bare("check fleet")
        .gives(0)
        .says("Of 2 nodes")
        .says("files are from another run: node-002");
    fs::remove_file(rig.path("fleet/node-001.json")).unwrap();
    rig.bare("check fleet").gives(3).says("its result file is missing");
}

#[test]
fn a_bad_rail_is_named_with_its_nic_and_its_partners_are_not() {
    let rig = plain(2, "nccl wrong node=1 gpu=1\nnccl slow node=2 gpu=0\nnccl tcp node=3");
    let run = report(launch(&rig, 5, "--format json"), 1);
    assert_eq!(faults(&run), ["network-fails node-001 GPU1 with mlx5_1"]);
    let run = rig.bare("check fleet --verbose").gives(1);
    run.says("1 wrong word")
        .says("(GPU0 with mlx5_0)")
        .says("network-slow")
        .says("tcp-fallback, on 1 node: node-003");
    rig.bare("check fleet/node-001.json")
        .gives(3)
        .says("NCCL failed between this node and another node");
}

#[test]
fn a_node_whose_nccl_stops_costs_a_deadline_and_of_two_both_are_named() {
    let rig = plain(1, "nccl error node=1 says=ibv_reg_mr_failed");
    let run = report(launch(&rig, 2, IMPATIENT), 1);
    run.says("network-fails, on 2 nodes").says("does not show which of the nodes");
}

#[test]
fn a_bridge_of_containers_is_named_and_the_shared_interface_is_tried() {
    let rig = plain(1, "nccl hang node=0 interfaces=br-5f3a91c2,eth0 NCCL_SOCKET_IFNAME=eth0");
    let named = |rank: usize| {
        let mut node = node(&rig, IMPATIENT);
        node.env("NODE_NAME", format!("gpu{rank}"));
        start(node, rank, 3)
    };
    let run = report((0..3).map(named).collect(), 1);
    run.says("on 3 nodes").says("br-5f3a91c2").says("export NCCL_SOCKET_IFNAME=eth0");
}

#[test]
fn a_variable_that_differs_is_named_with_its_node_and_dropping_it_is_tried() {
    let rig = plain(1, "nccl error node=1 with=NCCL_PROTO");
    let mut odd = node(&rig, IMPATIENT);
    odd.env("NCCL_PROTO", "LL");
    let nodes = [node(&rig, IMPATIENT), odd, node(&rig, IMPATIENT)].into_iter().enumerate();
    let run = report(nodes.map(|(rank, node)| start(node, rank, 3)).collect(), 1);
    run.says("nodes-differ, on 1 node: node-001").says("unset NCCL_PROTO");
}

#[test]
fn all_nodes_try_the_setting_that_the_error_points_to() {
    let fault = "nccl error node=0 says=Got_completion_from_peer NCCL_IB_GID_INDEX=3";
    let rig = plain(1, fault);
    report(launch(&rig, 2, IMPATIENT), 1).says("export NCCL_IB_GID_INDEX=3");
}

#[test]
fn a_node_that_dies_is_named_and_another_reports() {
    let rig = plain(1, "");
    let mut nodes = launch(&rig, 4, &format!("{IMPATIENT} --init-deadline 15 --format json"));
    let mut first = nodes.remove(0);
    signal_after(&rig.path("fleet"), "all-invited", &first, "KILL");
    first.wait().unwrap();
    let run = report(nodes, 1);
    assert_eq!(faults(&run), ["node-missing node-000"]);
    assert_eq!(items(&run.json()["nodes"]["passed"]).count(), 3);
}

#[test]
fn a_node_that_never_comes_is_not_taken_from_an_earlier_run() {
    let rig = plain(1, "");
    report(launch(&rig, 3, ""), 0);
    let nodes = (0..2).map(|rank| start(node(&rig, "--init-deadline 8"), rank, 3)).collect();
    report(nodes, 1).says("node-missing, on 1 node: node-002").says("never joined");
    assert_eq!(faults(&rig.bare("check fleet --format json").gives(1)), ["node-missing node-002"]);
}

#[test]
fn a_node_that_fails_its_own_check_stays_out() {
    let (rig, broken) = (plain(2, ""), plain(2, "fault 0 1 ones"));
    let odd = broken.live(&format!("{CHECK} --cluster {}", rig.path("fleet").display()));
    let nodes = vec![start(node(&rig, ""), 0, 3), start(odd, 1, 3), start(node(&rig, ""), 2, 3)];
    report(nodes, 1)
        .says("1 failed and 2 passed")
        .says("p2p-broken")
        .says("among 2 nodes")
        .says("did not take part");
}

#[test]
fn what_cannot_work_is_refused_at_once() {
    let rig = plain(1, "");
    let as_node = |rank: &str| {
        let mut command = node(&rig, "");
        command.env("SLURM_PROCID", rank).env("SLURM_NTASKS", "1");
        command
    };
    node(&rig, "").gives(2).warns("srun, mpirun or torchrun");
    as_node("1").gives(2).warns("must be a smaller number");
    as_node("0").gives(3).says("no other node took part");
    let private = rig.path(format!("fleet/.topo-{}", rustix::process::geteuid().as_raw()));
    fs::create_dir(&private).unwrap();
    fs::set_permissions(&private, fs::Permissions::from_mode(0o755)).unwrap();
    as_node("0").gives(2).warns("only this user can enter");
}
