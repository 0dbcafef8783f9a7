//! `check --nccl` beside torchrun, and `--cluster` as the nodes grow in number.
//!
//! The first needs a GPU, `torchrun` on the path, and torch's own NCCL in `TOPO_OLD_NCCL`.

use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use serde_json::{Value, json};
use stand_in::{Rig, is_installed, large_machine};

use crate::measure::*;

pub(crate) fn run() {
    match env::var("TOPO_OLD_NCCL") {
        Ok(library) if is_installed("torchrun") => on_a_gpu(&library),
        _ => skipped("The real NCCL", "it needs torchrun and TOPO_OLD_NCCL"),
    }
    modelled_clusters();
}

fn on_a_gpu(library: &str) {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("all_reduce.py");
    fs::write(&script, include_str!("all_reduce.py")).unwrap();
    let on_loopback = |mut command: Command| {
        command.env("NCCL_SOCKET_IFNAME", "lo");
        command
    };
    let ours = |options: &str| {
        on_loopback(topo(&format!("check -i 0 --nccl-library {library} {options}")))
    };
    let theirs = |argument: &str| {
        let arguments =
            format!("--master-addr 127.0.0.1 --nproc-per-node 2 {} {argument}", script.display());
        on_loopback(command("torchrun", &arguments))
    };
    let [whole, script] = times(3, [ours("--ranks-per-gpu 2"), theirs("")]);
    ratio("check --nccl, two ranks", whole, "a torchrun script", script, "ms");

    let rates = Vec::from_iter((0..5).map(|_| {
        let report: Value =
            serde_json::from_str(&output(&mut ours("--ranks-per-gpu 2 --format json"))).unwrap();
        let printed = output(&mut theirs("rate"));
        [
            report["nccl_test"]["runs"][0]["bus_gb_per_s"].as_f64().unwrap(),
            printed.lines().last().unwrap().parse().unwrap(),
        ]
    }));
    let [own, other] = [0, 1].map(|side| median(rates.iter().map(|both| both[side]).collect()));
    ratio("Its bus bandwidth", own, "torch.distributed", other, "GB/s");

    let options = format!("--include-busy --cluster {}", folder.path().join("fleet").display());
    println!("{:<44} {:>8.1} s", "Four real nodes on one GPU", launch(4, || ours(&options)));
}

/// The seconds until all nodes have ended.
fn launch(size: usize, node: impl Fn() -> Command) -> f64 {
    let start = Instant::now();
    let spawn = |rank: usize| {
        node()
            .env("RANK", rank.to_string())
            .env("WORLD_SIZE", size.to_string())
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    };
    for mut node in Vec::from_iter((0..size).map(spawn)) {
        assert!(node.wait().unwrap().success());
    }
    start.elapsed().as_secs_f64()
}

fn modelled_clusters() {
    let rig = Rig::new(&large_machine(1, 0));
    let saved = |rank: usize| rig.path(format!("fleet/node-{rank:03}.json"));
    let read =
        |rank: usize| serde_json::from_slice::<Value>(&fs::read(saved(rank)).unwrap()).unwrap();
    for size in [8, 64] {
        let seconds = launch(size, || {
            topo_on(
                &rig,
                "--sysroot root --driver check --buffer-size 64K --deadline 60 --cluster fleet",
            )
        });
        let rounds =
            (0..size).map(|rank| read(rank)["runs"].as_array().unwrap().len() - 1).max().unwrap();
        println!("{:<44} {seconds:>8.1} s, {rounds} rounds", format!("{size} modelled nodes"));
    }

    const SIZE: usize = 1000;
    let mut node = read(0);
    let [own, all, mut pair] = [0, 1, 2].map(|run| node["runs"][run].clone());
    for rank in 0..SIZE {
        let mut rounds = vec![own.clone(), all.clone()];
        for partner in [(rank + 1) % SIZE, (rank + SIZE - 1) % SIZE] {
            pair["kind"] = json!({ "pair": partner });
            rounds.push(pair.clone());
        }
        node["cluster"] =
            json!({ "run": "1", "node": rank, "size": SIZE, "missing": {}, "stayed_out": null });
        node["runs"] = rounds.into();
        fs::write(saved(rank), node.to_string()).unwrap();
    }
    assert!(output(&mut topo_on(&rig, "check fleet")).contains("1000 passed"));
    let [report] = times(5, [topo_on(&rig, "check fleet")]);
    println!("{:<44} {report:>8.1} ms", "The report on 1,000 modelled nodes");
}
