//! Runs other programs, under a deadline.

use std::io::{self, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// The most output that is taken from a program.
const LIMIT_MIB: u64 = 64;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Trouble {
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
) -> Result<Vec<u8>, Trouble> {
    let end = Instant::now() + deadline;
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(
            |e| if e.kind() == io::ErrorKind::NotFound { Trouble::Missing } else { e.into() },
        )?;
    let result = converse(&mut child, input, end, deadline);
    if result.is_err() {
        // It is not waited for: a process stuck in the driver outlives a kill.
        let _ = child.kill();
    }
    result
}

fn converse(
    child: &mut Child,
    input: &[u8],
    end: Instant,
    deadline: Duration,
) -> Result<Vec<u8>, Trouble> {
    if let Some(mut stdin) = child.stdin.take() {
        let input = input.to_vec();
        thread::spawn(move || stdin.write_all(&input));
    }
    let [stdout, stderr] = [drain(child.stdout.take()), drain(child.stderr.take())];
    let left = || end.saturating_duration_since(Instant::now());
    let output = stdout.recv_timeout(left()).map_err(|_| Trouble::Hung(deadline))?;
    if output.len() as u64 > LIMIT_MIB << 20 {
        return Err(Trouble::Flooded);
    }
    let status = wait_until(child, end).ok_or(Trouble::Hung(deadline))?;
    if status.success() {
        return Ok(output);
    }
    // nvidia-smi prints its errors on stdout.
    let said = [stderr.recv_timeout(left()).unwrap_or_default(), output].concat();
    let said = String::from_utf8_lossy(&said);
    let line = said.lines().find(|line| !line.trim().is_empty()).unwrap_or("it printed nothing");
    Err(Trouble::Failed { status, said: line.trim().chars().take(300).collect() })
}

fn drain(pipe: Option<impl Read + Send + 'static>) -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = Vec::new();
        pipe.map(|pipe| pipe.take((LIMIT_MIB << 20) + 1).read_to_end(&mut bytes));
        sender.send(bytes)
    });
    receiver
}

/// Waits for a child to end, but not past `end`.
pub(super) fn wait_until(child: &mut Child, end: Instant) -> Option<ExitStatus> {
    loop {
        match child.try_wait() {
            Ok(None) if Instant::now() < end => thread::sleep(Duration::from_micros(500)),
            result => return result.ok().flatten(),
        }
    }
}
