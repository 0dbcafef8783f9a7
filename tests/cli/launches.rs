//! `check --cluster` under launches that go wrong: nodes that are late, slow, doubled, frozen or
//! killed, in a folder that an earlier run has used.

use std::fs;
use std::process::{Child, Command};

use itertools::Itertools;

use crate::cluster::{report, signal, signal_after, start};
use crate::support::*;

/// The nodes wait 8 s for one that has not started, and as long for one whose heartbeat has stopped.
const OPTIONS: &str = "--init-deadline 8 --deadline 4 --format json";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    /// It starts after the others have given up waiting for it.
    Late,
    /// Its own check takes longer than the others wait for a silent node.
    Slow,
    /// A second process, on broken hardware, has its rank.
    Doubled,
    /// It is stopped during the test, and resumes after the others have finished.
    Frozen,
    Killed,
    Broken,
}

#[derive(Clone, Copy, Debug)]
enum Folder {
    Empty,
    WithAPassedRun,
    WithAKilledRun,
}

/// The folder in which the nodes meet.
fn private() -> String {
    format!(".topo-{}", rustix::process::geteuid().as_raw())
}

/// Runs one launch in which one node has a mishap, and asserts what must hold of every launch.
fn launch(mishap: Mishap, victim: usize, size: usize, folder: Folder, random: &mut fastrand::Rng) {
    let case = format!("{mishap:?} node {victim} of {size}, folder {folder:?}");
    let healthy = plain(1, "");
    let broken = plain(1, "fault 0 own ones");
    let (fleet, output) = (healthy.path("fleet"), healthy.path("report.json"));
    let node = |rig: &Rig, options: &str| -> Command {
        rig.live(&format!("{CHECK} {OPTIONS} --cluster {} {options}", fleet.display()))
    };
    let earlier = |started: usize| {
        (0..started).map(|rank| start(node(&healthy, ""), rank, size + 1)).collect_vec()
    };
    match folder {
        Folder::Empty => {}
        Folder::WithAPassedRun => drop(report(earlier(size + 1), 0)),
        Folder::WithAKilledRun => {
            let nodes = earlier(size);
            wait_for(|| fleet.join(private()).join("0/hello/0").exists());
            nodes.iter().for_each(|node| signal(node, "KILL"));
            nodes.into_iter().for_each(|node| drop(Run::of(node)));
        }
    }

    let to_file = format!("-o {}", output.display());
    let begin = |rig: &Rig, rank: usize| start(node(rig, &to_file), rank, size);

    let others = (0..size).filter(|&rank| rank != victim);
    let mut punctual: Vec<Child> = others.map(|rank| begin(&healthy, rank)).collect();
    let mut straggler = None;
    match mishap {
        Mishap::Late => {}
        Mishap::Slow => {
            // The stand-in's ranks find each other beside their description, so it must be there too.
            let description = fs::read_to_string(healthy.path("machine.txt")).unwrap();
            fs::write(healthy.path("slow.txt"), description + "driver init-ms=10000\n").unwrap();
            let options = format!("{to_file} --deadline 4 --format json --cluster fleet");
            let mut slow = healthy.live(&format!("{CHECK} {options}"));
            slow.env("STAND_IN_MACHINE", healthy.path("slow.txt"));
            punctual.push(start(slow, victim, size));
        }
        Mishap::Broken => punctual.push(begin(&broken, victim)),
        Mishap::Doubled => punctual.extend([begin(&healthy, victim), begin(&broken, victim)]),
        Mishap::Frozen | Mishap::Killed => {
            let node = begin(&healthy, victim);
            let name = if mishap == Mishap::Frozen { "STOP" } else { "KILL" };
            // A killed run has not got so far, so its folder cannot be mistaken for this one's.
            let stage = random.choice(["all-invited", "all-checked", "all-done"]).unwrap();
            signal_after(&fleet, stage, &node, name);
            straggler = Some(node);
        }
    }
    let statuses = punctual.into_iter().map(|node| Run::of(node).0.unwrap()).collect_vec();
    let written = fs::read_to_string(&output).unwrap_or_else(|error| panic!("{case}: {error}"));

    // A node that comes after the end must change nothing.
    if mishap == Mishap::Late {
        straggler = Some(begin(&healthy, victim));
    }
    if let Some(node) = straggler {
        signal(&node, "CONT");
        assert_ne!(Run::of(node).0, Some(0), "{case}");
    }
    assert_eq!(fs::read_to_string(&output).unwrap(), written, "{case}");

    let expected = i32::from(mishap != Mishap::Slow);
    let of_reporters = statuses.iter().filter(|&&status| status == 1 || status == 3).collect_vec();
    assert_eq!(of_reporters.len(), expected as usize, "{case}: {statuses:?}\n{written}");
    let again = topo("check --format json").arg(&fleet).output().unwrap();
    assert_eq!(again.status.success(), expected == 0, "{case}");
    for text in [written, String::from_utf8(again.stdout).unwrap()] {
        let json: serde_json::Value = serde_json::from_str(&text).unwrap();
        let failed = items(&json["nodes"]["failed"]).map(crate::support::text).collect_vec();
        let own = format!("node-{victim:03}");
        assert!(failed.iter().all(|name| name.contains(&own)), "{case}: {text}");
        assert!(items(&json["nodes"]["passed"]).count() >= size - 1, "{case}: {text}");
    }
}

#[test]
fn no_broken_cluster_passes_no_healthy_node_is_blamed_and_there_is_one_report() {
    use Mishap::*;
    std::thread::scope(|scope| {
        for (seed, mishap) in (1..).zip([Late, Slow, Doubled, Frozen, Killed, Broken]) {
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                for _ in 0..2 {
                    let size = random.usize(3..=4);
                    let folders = [Folder::Empty, Folder::WithAPassedRun, Folder::WithAKilledRun];
                    let (victim, folder) = (random.usize(..size), random.choice(folders).unwrap());
                    launch(mishap, victim, size, folder, &mut random);
                }
            });
        }
    });
}

#[test]
fn a_second_test_in_the_folder_is_refused_and_ctrl_c_leaves_nothing_behind() {
    let rig = plain(1, "");
    let node = || rig.live(&format!("{CHECK} --cluster fleet"));
    let waiting = start(node(), 0, 2);
    wait_for(|| rig.path("fleet").join(private()).join("0/hello/0").exists());

    let (status, other) = Run::of(start(node(), 1, 3));
    assert_eq!(status, Some(2));
    other.warns("another test is running");
    signal(&waiting, "INT");
    assert_eq!(Run::of(waiting).0, Some(3));
    assert_eq!(fs::read_dir(rig.path("fleet")).unwrap().count(), 0);
}

#[test]
fn slurm_outranks_a_rank_that_the_script_exported_and_names_an_absent_node() {
    let rig = plain(1, "");
    let task = |rank: usize| {
        let mut node = rig.live(&format!("{CHECK} --cluster fleet --init-deadline 5"));
        node.envs([("SLURM_JOB_ID", "7"), ("SLURM_STEP_ID", "0"), ("SLURM_NTASKS", "3")]);
        node.env("SLURM_STEP_NODELIST", "gpu[08-09,12]").env("SLURM_PROCID", rank.to_string());
        node.env("SLURMD_NODENAME", format!("gpu0{}", 8 + rank));
        start(node, 0, 3)
    };
    report(vec![task(0), task(1)], 1).says("node-missing, on 1 node: gpu12");
}

#[test]
fn an_indexed_job_gives_the_rank() {
    let rig = plain(1, "");
    let pod = |index: usize| {
        let mut node = rig.live(&format!("{CHECK} --cluster fleet"));
        node.env("JOB_COMPLETION_INDEX", index.to_string())
            .env("NODE_NAME", format!("pool-{index}"));
        start(node, 0, 2)
    };
    report(vec![pod(0), pod(1)], 0).says("2 passed");
}
