//! Runs other programs, with a timeout.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use super::observer::wait_until;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{
    Pid, Resource, Rlimit, Signal, getrlimit, kill_process_group, set_parent_process_death_signal,
    setrlimit,
};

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
    #[error("failed ({status}): {message}")]
    Failed { status: ExitStatus, message: String },
}

/// Feeds a program `input`, and returns what it prints.
pub(crate) fn run(
    mut command: Command,
    input: &[u8],
    deadline: Duration,
) -> Result<Vec<u8>, RunError> {
    // Files in memory never block either side, as pipes would.
    let [stdin, stdout, stderr] = [in_memory(input)?, in_memory(&[])?, in_memory(&[])?];
    let confine = || {
        setrlimit(
            Resource::Fsize,
            Rlimit { current: Some(LIMIT_MIB << 20), ..getrlimit(Resource::Fsize) },
        )
        .ok();
        // Ctrl-C does not reach another process group, so have the child killed when this program
        // ends.
        Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
    };
    // SAFETY: those are system calls, which allocate nothing and take no lock.
    unsafe { command.pre_exec(confine) };
    command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).process_group(0);
    let mut child = match command.spawn() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(RunError::Missing),
        child => child?,
    };
    let Some(status) = wait_until(&mut child, Instant::now() + deadline) else {
        // Do not wait for the child: a process that is stuck in the driver survives SIGKILL.
        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        return Err(RunError::Hung(deadline));
    };
    let output = contents(stdout)?;
    if output.len() as u64 >= LIMIT_MIB << 20 {
        return Err(RunError::Flooded);
    }
    if status.success() {
        return Ok(output);
    }
    // nvidia-smi prints its errors on stdout.
    let printed = [contents(stderr)?, output].concat();
    let printed = String::from_utf8_lossy(&printed);
    let line = printed.lines().find(|line| !line.trim().is_empty()).unwrap_or("it printed nothing");
    Err(RunError::Failed { status, message: line.trim().chars().take(300).collect() })
}

fn in_memory(bytes: &[u8]) -> io::Result<File> {
    let file = File::from(memfd_create("topo", MemfdFlags::CLOEXEC)?);
    file.write_all_at(bytes, 0)?;
    Ok(file)
}

fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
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
