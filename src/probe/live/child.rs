//! The parent's handle on the child process. No wait here is without bound.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::protocol::{CHILD_VARIABLE, Halt, Request};
use crate::probe::cuda::plain;
use crate::probe::program::wait_until;
use crate::probe::{Observer, Probe, Progress};
use crate::snapshot::Failure;

/// How long to wait for a child that should be ending. One stuck in the driver outlives a kill.
const LAST_WAIT: Duration = Duration::from_secs(2);

/// Dropping it kills the process.
pub(super) struct Child {
    process: process::Child,
    socket: BufReader<UnixStream>,
}

impl Child {
    /// Starts a copy of this program, which starts CUDA. [`Child::ready`] waits for that.
    pub(super) fn spawn() -> Result<Self, Halt> {
        let spawn = || -> io::Result<Self> {
            let (ours, theirs) = UnixStream::pair()?;
            ours.set_read_timeout(Some(Observer::TICK))?;
            let process = Command::new(std::env::current_exe()?)
                .env(CHILD_VARIABLE, "1")
                // The test needs one queue to each GPU, and CUDA takes a quarter longer to make eight.
                .env("CUDA_DEVICE_MAX_CONNECTIONS", "1")
                .stdin(OwnedFd::from(theirs))
                // If it did outlive us, it must not hold the caller's pipes open.
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                // Ctrl-C must not reach it, or that would be charged to a pair as a crash.
                .process_group(0)
                .spawn()?;
            Ok(Self { process, socket: BufReader::new(ours) })
        };
        let mut child =
            spawn().map_err(|e| failed(format!("cannot start the test process: {e}")))?;
        child.send(&Request::Start);
        Ok(child)
    }

    pub(super) fn ready(mut self, probe: &Probe) -> Result<Self, Halt> {
        let (observer, deadline) = (&probe.observer, probe.init_deadline);
        let slow = || (observer.notify)(Progress::Starting { driver: "CUDA", deadline });
        self.receive(deadline, observer, slow).map(|()| self)
    }

    pub(super) fn ask<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        deadline: Duration,
        observer: &Observer,
    ) -> Result<T, Halt> {
        self.send(request);
        self.receive(deadline, observer, || ())
    }

    /// Lets the child give everything back and end.
    pub(super) fn close(mut self, probe: &Probe) {
        if self.ask::<()>(&Request::Close, probe.deadline, &probe.observer).is_ok() {
            wait_until(&mut self.process, Instant::now() + LAST_WAIT);
        }
    }

    /// A failure to send means that the child has died, which `receive` reports.
    fn send(&mut self, request: &Request) {
        let line = serde_json::to_string(request).expect("a request is plain data") + "\n";
        let _ = self.socket.get_mut().write_all(line.as_bytes());
    }

    fn receive<T: DeserializeOwned>(
        &mut self,
        deadline: Duration,
        observer: &Observer,
        when_slow: impl FnOnce(),
    ) -> Result<T, Halt> {
        use io::ErrorKind::{TimedOut, WouldBlock};

        let (start, mut line, mut when_slow) = (Instant::now(), Vec::new(), Some(when_slow));
        while !observer.stopped() {
            match self.socket.read_until(b'\n', &mut line) {
                Ok(_) if line.ends_with(b"\n") => {
                    let reply: Result<T, Failure> =
                        serde_json::from_slice(&line).map_err(|error| {
                            failed(format!("the test process made no sense: {error}"))
                        })?;
                    return reply.map_err(Halt::Failed);
                }
                Err(error) if matches!(error.kind(), WouldBlock | TimedOut) => {}
                _ => return Err(self.cause_of_death()),
            }
            if start.elapsed() > deadline {
                let seconds = (deadline.as_secs_f64() * 10.0).round() / 10.0;
                return Err(Halt::Failed(Failure::Hang { seconds }));
            }
            if let Some(mention) = when_slow.take_if(|_| start.elapsed() > Observer::PATIENCE) {
                mention();
            }
        }
        Err(Halt::Interrupted)
    }

    fn cause_of_death(&mut self) -> Halt {
        let status = wait_until(&mut self.process, Instant::now() + LAST_WAIT);
        let status = status.map(|status| format!(" ({status})")).unwrap_or_default();
        failed(format!("the test process crashed{}", status.replace(" (core dumped)", "")))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        wait_until(&mut self.process, Instant::now() + LAST_WAIT);
    }
}

fn failed(message: String) -> Halt {
    Halt::Failed(plain(message))
}
