//! The real NCCL, with several ranks on one GPU and every socket on loopback.
//!
//! `TOPO_NEW_NCCL` names a `libnccl.so.2` of 2.30.7 or later, and `TOPO_OLD_NCCL` an earlier one.

use std::process::{Command, Stdio};
use std::{env, fs};

use crate::cluster::{report, signal_after, start};
use crate::support::*;

fn library(age: &str) -> String {
    env::var(format!("TOPO_{age}_NCCL")).expect("the path of an NCCL")
}

fn with_nccl(library: &str, options: &str) -> Command {
    let mut command = topo(&format!("check -i 0 --nccl-library {library} {options}"));
    command.env("NCCL_SOCKET_IFNAME", "lo");
    command
}

/// `topo` in a network namespace that has only loopback.
fn isolated(arguments: &str) -> Command {
    const LOOPBACK_UP: &str = "import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 0x41))
os.execv(sys.argv[1], sys.argv[1:])";
    let mut command = Command::new("unshare");
    command.args(["--net", "python3", "-c", LOOPBACK_UP]).arg(binary()).args(arguments.split(' '));
    command
}

const TWO: &str = "--ranks-per-gpu 2";

#[test]
#[ignore = "needs a GPU and NCCL"]
fn sums_are_right_by_each_transport() {
    with_nccl(&library("NEW"), "--ranks-per-gpu 4").gives(0).says("these transports: P2P/CUMEM");
    with_nccl(&library("NEW"), TWO)
        .env("NCCL_CUMEM_ENABLE", "0")
        .gives(0)
        .says("these transports: P2P/IPC");
    with_nccl(&library("OLD"), TWO).gives(0).says("these transports: NET/Socket");
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn a_wrong_interface_is_named_and_the_search_mends_it() {
    // Without the variable NCCL may take any interface, so this runs where loopback is the only one.
    let mut check = isolated(&format!("check --nccl-library {} {TWO}", library("NEW")));
    let run = check.env("NCCL_SOCKET_IFNAME", "=nosuch0").gives(1);
    run.says("no socket interface found").says("unset NCCL_SOCKET_IFNAME");
    let mut check = isolated(&format!("check --nccl {TWO}"));
    check.env("NCCL_NET", "IB").gives(1).says("unset NCCL_NET");
}

#[test]
#[ignore = "needs a GPU and PyTorch"]
fn the_default_library_is_pytorchs() {
    let script = "import torch; print(*torch.cuda.nccl.version(), sep='.')";
    let version = Command::new("python3").args(["-c", script]).gives(0).out;
    isolated("check --nccl").gives(0).says(&format!("NCCL {} (", version.trim()));
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn a_stopped_rank_ends_in_time() {
    let check = with_nccl(&library("NEW"), &format!("{TWO} --deadline 3"))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let children =
        || fs::read_to_string(format!("/proc/{0}/task/{0}/children", check.id())).unwrap();
    let has_nccl = |id: &&str| {
        fs::read_to_string(format!("/proc/{id}/maps")).is_ok_and(|maps| maps.contains("libnccl"))
    };
    wait_for(|| children().split_whitespace().filter(has_nccl).count() == 2);
    let last = children().split_whitespace().last().unwrap().to_owned();
    Command::new("sh").args(["-c", &format!("kill -STOP {last}")]).gives(0);
    let (status, run) = Run::of(check);
    assert_eq!(status, Some(1));
    run.says("no answer in").says("Rank 1 (GPU0) stopped").says("is intermittent");
}

#[test]
#[ignore = "needs a GPU, NCCL and cc"]
fn one_wrong_word_is_caught() {
    const LEAVES_OUT_THE_LAST: &str = r#"
        #define _GNU_SOURCE
        #include <dlfcn.h>
        typedef int call(void *, void *, unsigned long, int, int, void *, void *);
        int ncclAllReduce(void *from, void *to, unsigned long count, int kind, int op, void *comm, void *stream) {
            return ((call *)dlsym(RTLD_NEXT, "ncclAllReduce"))(from, to, count - 1, kind, op, comm, stream);
        }
        int ncclGetVersion(int *version) { return ((int (*)(int *))dlsym(RTLD_NEXT, "ncclGetVersion"))(version); }"#;
    let folder = tempfile::tempdir().unwrap();
    let (shim, real) = (folder.path().join("shim.so").display().to_string(), library("NEW"));
    let mut compile = Command::new("cc");
    compile.args([
        "-shared",
        "-fPIC",
        "-o",
        &shim,
        "-xc",
        "-",
        "-xnone",
        "-Wl,--no-as-needed",
        &real,
    ]);
    compile
        .arg(format!("-Wl,-rpath,{}", real.rsplit_once('/').unwrap().0))
        .fed(LEAVES_OUT_THE_LAST, 0);
    with_nccl(&shim, TWO).gives(1).says("its all-reduce: 1 wrong word on GPU0");
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn four_nodes_pass_and_a_stopped_one_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let options = format!(
        "--include-busy --init-deadline 20 --deadline 4 --cluster {}",
        folder.path().display()
    );
    let launch = |age: &str| {
        Vec::from_iter((0..4).map(|rank| start(with_nccl(&library(age), &options), rank, 4)))
    };
    for age in ["NEW", "OLD"] {
        report(launch(age), 0).says("4 passed").says("TCP");
    }

    let mut nodes = launch("NEW");
    let mut stopped = nodes.remove(2);
    signal_after(folder.path(), "all-done", &stopped, "STOP");
    let run = report(nodes, 1);
    stopped.kill().and_then(|()| stopped.wait()).unwrap();
    run.says("1 failed and 3 passed").says("node-missing, on 1 node: node-002");
}
