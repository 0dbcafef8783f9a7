//! Times whole commands, and prints the results.

#![allow(unsafe_code)]

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use stand_in::Rig;

/// The binary that cargo built, unless `TOPO` names another.
fn binary() -> PathBuf {
    std::path::absolute(env::var("TOPO").unwrap_or(env!("CARGO_BIN_EXE_topo").into())).unwrap()
}

pub(crate) fn command(program: impl Into<PathBuf>, arguments: &str) -> Command {
    let mut command = Command::new(program.into());
    command.args(arguments.split_whitespace());
    command
}

pub(crate) fn topo(arguments: &str) -> Command {
    command(binary(), arguments)
}

/// topo in a rig's folder, where `root` is its tree.
pub(crate) fn topo_on(rig: &Rig, arguments: &str) -> Command {
    let mut command = rig.command(binary());
    command.args(arguments.split_whitespace()).current_dir(rig.path(""));
    command
}

/// This program, in another of its roles.
pub(crate) fn own(role: &str) -> Command {
    command(env::current_exe().unwrap(), role)
}

/// What a command printed. Status 1 is a finding, not a failure.
pub(crate) fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median milliseconds of each command. They take turns, after one round to warm up.
pub(crate) fn times<const N: usize>(rounds: usize, mut commands: [Command; N]) -> [f64; N] {
    let time = |command: &mut Command| -> f64 {
        let start = Instant::now();
        let status = command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap();
        assert!(matches!(status.code(), Some(0 | 1)), "{command:?}: {status}");
        start.elapsed().as_secs_f64() * 1e3
    };
    let samples: Vec<[f64; N]> = (0..=rounds).map(|_| commands.each_mut().map(time)).collect();
    std::array::from_fn(|n| median(samples[1..].iter().map(|round| round[n]).collect()))
}

/// A command's peak resident MB. A child starts with its parent's peak, so a fresh, small process
/// launches it.
pub(crate) fn peak(command: &Command) -> f64 {
    let mut launcher = own("peak");
    launcher.arg(command.get_program()).args(command.get_args());
    launcher.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    if let Some(folder) = command.get_current_dir() {
        launcher.current_dir(folder);
    }
    output(&mut launcher).trim().parse::<f64>().unwrap() * 1024.0 / 1e6
}

pub(crate) fn launch(program: &str, arguments: &[&str]) {
    Command::new(program).args(arguments).stdout(Stdio::null()).status().unwrap();
    // SAFETY: all zeros is a valid `rusage`, and it outlives the call.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    println!("{}", usage.ru_maxrss);
}

pub(crate) fn ratio(what: &str, ours: f64, other: &str, theirs: f64, unit: &str) {
    println!(
        "{what:<44} {ours:>8.1} {unit:<4}  {:>6.3} x {other} ({theirs:.1} {unit})",
        ours / theirs
    );
}

pub(crate) fn skipped(what: &str, why: &str) {
    println!("{what:<44} skipped: {why}");
}
