//! The parent's handle on one worker process. Every wait here has a timeout.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, fs, io};

use itertools::Itertools;
use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

use super::StepError;
use crate::probe::Observer;
use crate::probe::live::protocol::WORKER_VARIABLE;
use crate::probe::live::wire::Wire;
use crate::probe::observer::wait_until;
use crate::snapshot::{NcclSetting, Skip, SkipReason};

/// How long to wait for a worker to exit. A process that is stuck in the driver survives SIGKILL.
pub(super) const EXIT_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Process {
    child: Child,
    pub(super) wire: Wire,
    /// NCCL reopens its log file and writes from the start, so stdout and stderr must be separate
    /// files.
    stdout: File,
    stderr: File,
    /// Set once the process is reaped. After that, its PID may belong to another process.
    status: Option<ExitStatus>,
}

impl Process {
    /// Starts a copy of this program, with these changes to its environment.
    pub(super) fn spawn(variables: &NcclSetting) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(Observer::TICK))?;
        ours.set_write_timeout(Some(Observer::TICK))?;
        let stdout = File::from(memfd_create("stdout", MemfdFlags::CLOEXEC)?);
        fcntl_setfl(&stdout, OFlags::APPEND)?;
        let stderr = File::from(memfd_create("stderr", MemfdFlags::CLOEXEC)?);
        // This path works even after an upgrade has replaced the program's file.
        let mut command = Command::new("/proc/self/exe");
        for (name, value) in variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
            .arg0(env::args_os().next().unwrap_or_default())
            .env(WORKER_VARIABLE, "1")
            .stdin(OwnedFd::from(theirs))
            // If the worker outlives this process, it must not keep our caller's pipes open.
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?)
            // With its own process group, the worker does not get Ctrl-C, and one kill also reaches
            // any process that it has started.
            .process_group(0);

        Ok(Self { child: command.spawn()?, wire: Wire::new(ours), stdout, stderr, status: None })
    }

    /// Kills the worker and its children.
    pub(super) fn kill(&mut self) {
        if self.status.is_none() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
    }

    pub(super) fn wait_until(&mut self, end: Instant) {
        self.status = wait_until(&mut self.child, end);
    }

    /// Why the worker has closed its socket.
    pub(super) fn cause_of_death(&mut self) -> StepError {
        // The worker is already exiting, so this only kills its children.
        self.kill();
        self.wait_until(Instant::now() + EXIT_WAIT);
        // systemd and Slurm signal every process of a job, and a worker may get the signal before
        // the parent does.
        let signal = self.status.and_then(|status| status.signal());
        if matches!(signal, Some(libc::SIGTERM | libc::SIGINT | libc::SIGHUP)) {
            return StepError::interruption();
        }
        if signal == Some(libc::SIGKILL) {
            let detail = "the test process was killed from outside, perhaps because the host ran \
                out of memory";
            return StepError::Skipped(Skip::new(SkipReason::OutOfResources, detail));
        }
        let mut message = String::from("the test process crashed");
        if let Some(status) = self.status {
            message += &format!(" ({})", status.to_string().replace(" (core dumped)", ""));
        }
        if let Some(words) = self.stderr_tail() {
            message += &format!(", and its last output was \"{words}\"");
        }
        StepError::Crash(message)
    }

    /// Counters that change while the worker makes progress: the size of its log, and its page
    /// faults. A process that loads or compiles code has page faults all the time, and a waiting
    /// process has none.
    pub(super) fn progress(&self) -> [u64; 3] {
        let fields = self.stat("stat");
        let number = |index: usize| fields.get(index).and_then(|field| field.parse().ok());
        let logged = self.stdout.metadata().map_or(0, |file| file.len());
        [logged, number(7).unwrap_or(0), number(9).unwrap_or(0)]
    }

    /// A text that changes whenever its main thread runs, even if that only polls.
    pub(super) fn activity(&self) -> String {
        let id = self.child.id();
        let times = self.stat(&format!("task/{id}/stat")).into_iter().skip(11).take(2).join(" ");
        times + &fs::read_to_string(format!("/proc/{id}/schedstat")).unwrap_or_default()
    }

    /// The fields of a `stat` file in `/proc`, from the state on.
    fn stat(&self, file: &str) -> Vec<String> {
        let text =
            fs::read_to_string(format!("/proc/{}/{file}", self.child.id())).unwrap_or_default();
        let fields = text.rsplit_once(") ").map_or("", |(_, fields)| fields);
        fields.split(' ').map(String::from).collect()
    }

    /// What it has written to stdout, up to a limit.
    pub(super) fn log(&self) -> String {
        let mut bytes = vec![0; 4 << 20];
        let count = self.stdout.read_at(&mut bytes, 0).unwrap_or(0);
        String::from_utf8_lossy(&bytes[..count]).into()
    }

    /// The end of what it wrote to stderr, on one line.
    fn stderr_tail(&self) -> Option<String> {
        let mut tail = [0; 400];
        let start = self.stderr.metadata().ok()?.len().saturating_sub(tail.len() as u64);
        let count = self.stderr.read_at(&mut tail, start).ok()?;
        let text = String::from_utf8_lossy(&tail[..count]).replace(char::is_control, " ");
        let words = text.split_whitespace().join(" ");
        (!words.is_empty()).then_some(words)
    }
}
