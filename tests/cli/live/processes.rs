//! Signals, suspension, and a program that is replaced while it runs.

use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use super::*;

fn wait_for_the_end_of(processes: &str) {
    for process in processes.split_whitespace() {
        let state = || fs::read_to_string(format!("/proc/{process}/stat"));
        wait_for(|| state().map_or(true, |state| state.contains(") Z ")));
    }
}

/// Starts a check, and returns once the stand-in has made a file.
fn start(rig: &Rig, mut command: Command, marker: &str) -> Child {
    // Under nohup the tests inherit an ignored SIGHUP, which topo would respect. A handler is not
    // inherited, so the child starts with the default action.
    signal_hook::flag::register(signal_hook::consts::SIGHUP, std::sync::Arc::new(false.into()))
        .unwrap();
    let topo = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    wait_for(|| rig.path(marker).exists());
    topo
}

fn json_check(rig: &Rig, options: &str) -> Command {
    rig.live(&format!("{CHECK} --format json {options}"))
}

fn workers(topo: &Child) -> String {
    fs::read_to_string(format!("/proc/{0}/task/{0}/children", topo.id())).unwrap()
}

/// A worker may have ended meanwhile, so the result is of no interest.
fn send(signal: &str, processes: &str) {
    Command::new("sh").args(["-c", &format!("kill -{signal} {processes}")]).output().unwrap();
}

fn finish(topo: Child, status: i32) -> Run {
    let output = topo.wait_with_output().unwrap();
    let out = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(status), "{out}");
    Run { out, err: String::new() }
}

#[test]
fn a_signal_blames_no_pair_and_leaves_no_worker_behind() {
    for (signal, to_topo, to_workers) in [
        ("INT", true, false),
        ("HUP", true, false),
        ("TERM", true, true),
        ("TERM", false, true),
        ("KILL", true, false),
    ] {
        let rig = plain(3, "fault 2 1 wedge via=export");
        let topo = start(&rig, json_check(&rig, "--deadline 60"), "wedged-2");
        let workers = workers(&topo);
        assert_eq!(workers.split_whitespace().count(), 4);
        if to_workers {
            send(signal, &workers);
        }
        if to_topo {
            send(signal, &topo.id().to_string());
        }
        if signal == "KILL" {
            topo.wait_with_output().unwrap();
        } else {
            let run = finish(topo, 3);
            assert_eq!(run.says("interrupted").with_verdict("untested"), [(2, 1)]);
            assert_eq!(run.with_verdict("ok").len(), 5);
        }
        wait_for_the_end_of(&workers);
    }
}

#[test]
fn an_interruption_is_no_pass_without_peer_access_either() {
    let rig = plain(2, "peers 0-1 0-1 status=chipset\nfault 1 0 wedge");
    let topo = start(&rig, json_check(&rig, "--deadline 60"), "wedged-1");
    send("INT", &topo.id().to_string());
    assert_eq!(finish(topo, 3).with_verdict("untested"), [(1, 0)]);
}

/// The line only counts transfers: the file of its count shows how far the test is.
const COUNTER: &str = "fault 1 0 flip after=1000000000";

fn transfers_counted(rig: &Rig) -> u64 {
    fs::metadata(rig.path("fault-0")).unwrap().len()
}

#[test]
fn suspension_is_no_hang_and_ctrl_c_gives_what_a_soak_knows() {
    let rig = plain(2, COUNTER);
    let topo = start(&rig, json_check(&rig, &format!("{IMPATIENT} --soak 1h")), "fault-0");
    wait_for(|| transfers_counted(&rig) > 30);
    let (id, workers) = (topo.id().to_string(), workers(&topo));
    send("STOP", &workers);
    send("STOP", &id);
    sleep(Duration::from_secs(5));
    send("CONT", &id);
    sleep(Duration::from_millis(100));
    send("CONT", &workers);
    let before = transfers_counted(&rig);
    wait_for(|| transfers_counted(&rig) > before + 10);
    send("INT", &id);

    let run = finish(topo, 3);
    assert_eq!((run.with_verdict("ok").len(), &run.json()["soak"]["finished"]), (2, &false.into()));
    assert!(run.pair((1, 0))["test"]["soak"]["transfers"].as_u64().unwrap() > 4);
}

#[test]
fn the_test_outlives_its_own_file() {
    if is_emulated() {
        return skip("qemu-user starts /proc/self/exe by its path, which the kernel does not");
    }
    let rig = plain(3, "fault 0 1 wedge");
    let folder = tempfile::tempdir_in(binary().parent().unwrap()).unwrap();
    let program = folder.path().join("topo");
    fs::hard_link(binary(), &program).unwrap();
    let mut command = rig.command(&program);
    command.args(json_check(&rig, IMPATIENT).get_args()).current_dir(rig.path(""));
    let topo = start(&rig, command, "wedged-0");
    fs::remove_file(&program).unwrap();
    assert_eq!(finish(topo, 1).with_verdict("ok"), [(1, 2), (2, 1)]);
}

#[test]
fn a_killed_worker_takes_its_children_with_it() {
    let rig = plain(1, "driver helper=yes\nfault 0 own hang");
    check(&rig, IMPATIENT, 1);
    let helpers = fs::read_to_string(rig.path("helpers")).unwrap();
    assert_eq!(helpers.lines().count(), 1);
    wait_for_the_end_of(&helpers);
}

#[test]
fn a_worker_that_is_killed_from_outside_leaves_its_pair_untested() {
    let rig = plain(2, "fault 1 0 wedge via=export");
    let topo = start(&rig, json_check(&rig, "--deadline 60"), "wedged-1");
    fs::remove_file(rig.path("wedged-1")).unwrap();
    send("KILL", &workers(&topo));
    let run = finish(topo, 3);
    assert_eq!(run.says("killed from outside").with_verdict("untested"), [(1, 0)]);
}

#[test]
fn ctrl_c_while_cuda_starts_blames_no_driver() {
    let rig = plain(2, "driver cuda-hang=yes").recording_calls();
    let topo = start(&rig, json_check(&rig, "--strict"), "calls");
    wait_for(|| rig.calls().iter().any(|call| call.starts_with("cuInit")));
    send("INT", &topo.id().to_string());
    assert_eq!(finish(topo, 3).says("interrupted").findings(), [""; 0]);
}

#[test]
fn sigkill_of_topo_leaves_no_child_of_a_worker() {
    let rig = plain(1, "driver helper=yes\nfault 0 own wedge");
    let mut topo = start(&rig, json_check(&rig, "--deadline 60"), "wedged-0");
    let started = workers(&topo) + &fs::read_to_string(rig.path("helpers")).unwrap();
    topo.kill().unwrap();
    topo.wait().unwrap();
    wait_for_the_end_of(&started);
}
