//! Sends requests to the workers, receives their replies, and enforces the timeouts.

use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::{Handle, Role, StepError, Workers};
use crate::probe::cuda::{CallError, Listing};
use crate::probe::live::protocol::Request;
use crate::probe::{Observer, Progress};
use crate::snapshot::{Skip, SkipReason};

impl Workers<'_> {
    /// Waits until a new worker has started CUDA, and returns the devices that it sees, or `None`
    /// if libcuda is not installed.
    pub(in crate::probe::live) fn await_start(
        &mut self,
        role: Role,
    ) -> Result<Option<Vec<Result<Listing, CallError>>>, StepError> {
        self.get_or_start(role)?.starting = false;
        self.receive_within(role, self.probe.init_deadline, true)
    }

    /// Queues a request, which is sent by the next `receive`. Replies arrive in the order of the
    /// requests.
    pub(in crate::probe::live) fn send(&mut self, role: Role, request: &Request) {
        if let Some(handle) = self.handles.get_mut(&role) {
            handle.process.wire.queue(request);
        }
    }

    /// Attaches a file descriptor to the next request.
    pub(in crate::probe::live) fn attach(&mut self, role: Role, descriptor: OwnedFd) {
        if let Some(handle) = self.handles.get_mut(&role) {
            handle.process.wire.attach(descriptor);
        }
    }

    /// Takes the descriptor that came with the last reply.
    pub(in crate::probe::live) fn detach(&mut self, role: Role) -> Option<OwnedFd> {
        self.handles.get_mut(&role)?.process.wire.detach()
    }

    /// Waits for the reply to a step that handles this many bytes.
    pub(in crate::probe::live) fn receive<T: DeserializeOwned>(
        &mut self,
        role: Role,
        bytes: usize,
    ) -> Result<T, StepError> {
        let reply = self.receive_within(role, self.deadline() + allowance(bytes), false);
        self.has_hung |= matches!(reply, Err(StepError::Hang(_)));
        reply
    }

    pub(in crate::probe::live) fn ask<T: DeserializeOwned>(
        &mut self,
        role: Role,
        request: &Request,
    ) -> Result<T, StepError> {
        self.send(role, request);
        self.receive(role, 0)
    }

    /// The timeout for one step. A healthy step takes milliseconds, so after one step has hung,
    /// later steps get only a fifth of the timeout.
    pub(super) fn deadline(&self) -> Duration {
        const LEAST: Duration = Duration::from_secs(2);
        let whole = self.probe.deadline;
        if self.has_hung { (whole / 5).max(LEAST).min(whole) } else { whole }
    }

    /// Sends all queued requests. Errors are ignored: a worker that does not read is busy or dead,
    /// and waiting for its reply shows which.
    pub(super) fn flush(&mut self) {
        for handle in self.handles.values_mut() {
            let _ = handle.process.wire.flush();
        }
    }

    pub(super) fn receive_within<T: DeserializeOwned>(
        &mut self,
        role: Role,
        deadline: Duration,
        is_start: bool,
    ) -> Result<T, StepError> {
        let (start, mut may_mention) = (self.clock.now(), is_start);
        let error = loop {
            if self.probe.observer.stopped() {
                break StepError::interruption();
            }
            self.flush();
            let Some(Handle { process, .. }) = self.handles.get_mut(&role) else {
                break StepError::Skipped(Skip::new(
                    SkipReason::NotRun,
                    "the test process had already ended",
                ));
            };
            match process.wire.receive::<Result<T, CallError>>() {
                Ok(reply) => return reply.map_err(StepError::Call),
                Err(error) => match error.kind() {
                    ErrorKind::WouldBlock | ErrorKind::Interrupted => {}
                    ErrorKind::InvalidData => {
                        break StepError::Crash(format!(
                            "the test process sent an invalid reply: {error}"
                        ));
                    }
                    _ => break process.cause_of_death(),
                },
            }
            let waited = self.clock.now() - start;
            if waited > deadline {
                break StepError::Hang(deadline);
            }
            if may_mention && waited > Observer::SLOW_START {
                may_mention = false;
                self.notify(Progress::Starting { driver: "CUDA", deadline });
            }
        };
        if error.is_interruption() {
            self.ended = error.as_skip();
        }
        Err(error)
    }
}

/// The time that moving this much may take over the slowest link there is, PCIe Gen1 x1.
pub(super) fn allowance(bytes: usize) -> Duration {
    Duration::from_secs_f64(bytes as f64 / 200e6)
}

/// A clock that leaves out time in which this process was suspended. Every wait reads it once per
/// tick. A longer gap means that this process was stopped or frozen, most likely together with its
/// workers, and that must not count as a hang.
pub(super) struct Clock {
    elapsed: Duration,
    last_look: Instant,
}

impl Clock {
    pub(super) fn new() -> Self {
        Self { elapsed: Duration::ZERO, last_look: Instant::now() }
    }

    pub(super) fn now(&mut self) -> Duration {
        let now = Instant::now();
        self.elapsed += (now - self.last_look).min(4 * Observer::TICK);
        self.last_look = now;
        self.elapsed
    }
}
