//! Runs other programs, under a deadline.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use super::observer::wait_until;
use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal};

/// The most output that is taken from a program.
const LIMIT_MIB: u64 = 64;

#[derive(Debug, thiserror::Error)]
pub(crate) enum RunError {
    #[error("was not found")]
    Missing,
    #[error("could not be run: {0}")]
    Io(#[from] io::Error),
    #[error("gave no answer in {} s", .0.as_secs_f64())]
    Hung(Duration),
    #[error("printed more than the limit of {LIMIT_MIB} MiB")]
    Flooded,
    #[error("failed ({status}): {said}")]
    Failed { status: ExitStatus, said: String },
}

/// Feeds a program `input`, and returns what it prints.
pub(crate) fn run(
    mut command: Command,
    input: &[u8],
    deadline: Duration,
) -> Result<Vec<u8>, RunError> {
    let end = Instant::now() + deadline;
    // Ctrl-C does not reach another group, so it must end when this program does.
    let end_with_us = || Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
    // SAFETY: that is one system call, which allocates nothing and takes no lock.
    unsafe { command.pre_exec(end_with_us) };
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        // In a group of its own, so that whatever it starts can be killed with it.
        .process_group(0)
        .spawn()
        .map_err(
            |e| if e.kind() == io::ErrorKind::NotFound { RunError::Missing } else { e.into() },
        )?;
    let result = converse(&mut child, input, end, deadline);
    if result.is_err() {
        // It is not waited for: a process stuck in the driver outlives a kill.
        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    }
    result
}

fn converse(
    child: &mut Child,
    input: &[u8],
    end: Instant,
    deadline: Duration,
) -> Result<Vec<u8>, RunError> {
    if let Some(mut stdin) = child.stdin.take() {
        let input = input.to_vec();
        thread::Builder::new().spawn(move || stdin.write_all(&input))?;
    }
    let [stdout, stderr] = [drain(child.stdout.take())?, drain(child.stderr.take())?];
    let left = || end.saturating_duration_since(Instant::now());
    let output = stdout.recv_timeout(left()).map_err(|_| RunError::Hung(deadline))?;
    if output.len() as u64 > LIMIT_MIB << 20 {
        return Err(RunError::Flooded);
    }
    let status = wait_until(child, end).ok_or(RunError::Hung(deadline))?;
    if status.success() {
        return Ok(output);
    }
    // nvidia-smi prints its errors on stdout.
    let said = [stderr.recv_timeout(left()).unwrap_or_default(), output].concat();
    let said = String::from_utf8_lossy(&said);
    let line = said.lines().find(|line| !line.trim().is_empty()).unwrap_or("it printed nothing");
    Err(RunError::Failed { status, said: line.trim().chars().take(300).collect() })
}

fn drain(pipe: Option<impl Read + Send + 'static>) -> io::Result<mpsc::Receiver<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let mut bytes = Vec::new();
        pipe.map(|pipe| pipe.take((LIMIT_MIB << 20) + 1).read_to_end(&mut bytes));
        sender.send(bytes)
    })?;
    Ok(receiver)
}

/// Whether this program was started under `nohup`.
pub(crate) fn ignores_hangups() -> bool {
    // SAFETY: the struct is plain data, and with no new action the call only reads the old one.
    unsafe {
        let mut old: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut old);
        old.sa_sigaction == libc::SIG_IGN
    }
}
