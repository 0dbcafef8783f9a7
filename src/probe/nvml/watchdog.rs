//! Gives each NVML call a timeout.
//!
//! An NVML call cannot be cancelled. So groups of calls (jobs) run on a separate thread, which
//! records each call before making it. If a call times out, that thread is abandoned and the next
//! job gets a new one.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use nvml_wrapper::error::NvmlError;

use crate::probe::{Observer, Probe, Progress};
use crate::snapshot::{Cause, Fact, ReadError};

/// The calls that start the driver, or a GPU.
pub(super) const INIT: &str = "nvmlInit";
pub(super) const ATTACH: &str = "nvmlDeviceGetHandleByIndex";

/// The shorter timeout after one call has hung, because later calls probably wait on the same lock.
const GRACE: Duration = Duration::from_secs(1);

type Job = Box<dyn FnOnce(&Calls) + Send>;

/// The call under way, and when it began.
pub(super) struct Calls(Mutex<(&'static str, Instant)>);

impl Calls {
    /// Makes a call. A feature that the GPU or an older driver lacks gives `Absent`, not an error.
    pub(super) fn make<T>(
        &self,
        name: &'static str,
        call: impl FnOnce() -> Result<T, NvmlError>,
    ) -> Fact<T> {
        self.begin(name);
        let error = match call() {
            Ok(value) => return Fact::Known(value),
            Err(error) => error,
        };
        let (cause, reason) = match &error {
            NvmlError::FunctionNotFound
            | NvmlError::FailedToLoadSymbol(_)
            | NvmlError::LibloadingError(_) => return Fact::Absent,
            NvmlError::NoPermission | NvmlError::OperatingSystem => {
                (Cause::Permission, format!("{name}: {error}"))
            }
            NvmlError::Timeout => (Cause::Timeout, format!("{name} timed out")),
            NvmlError::GpuLost => (Cause::GpuLost, "the GPU is lost".into()),
            // Real drivers usually report "unknown error" for a GPU that has fallen off the bus.
            _ if name == ATTACH => (Cause::GpuLost, format!("NVML cannot open the GPU: {error}")),
            NvmlError::NotSupported | NvmlError::InvalidArg => return Fact::Absent,
            NvmlError::UnexpectedVariant(code) => {
                (Cause::Error, format!("{name} returned the unknown code {code}"))
            }
            _ => (Cause::Error, format!("{name}: {error}")),
        };
        let code = if let NvmlError::UnexpectedVariant(code) = error { code } else { error.into() };
        ReadError { cause, code: Some(code), reason }.into()
    }

    fn begin(&self, name: &'static str) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = (name, Instant::now());
    }

    fn current(&self) -> (&'static str, Instant) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Watchdog<'a> {
    pub(super) probe: &'a Probe,
    jobs: Sender<Job>,
    calls: Arc<Calls>,
    hangs: u32,
    /// When the wait for the driver began. It is cleared once the slow start has been reported.
    starting_since: Option<Instant>,
}

impl<'a> Watchdog<'a> {
    pub(super) fn new(probe: &'a Probe) -> Self {
        let (jobs, queue) = mpsc::channel::<Job>();
        let calls = Arc::new(Calls(Mutex::new((INIT, Instant::now()))));
        let noted = Arc::clone(&calls);
        // If the thread cannot be started, the queue is dropped and each job fails.
        let _ = thread::Builder::new().spawn(move || queue.iter().for_each(|job| job(&noted)));
        Self { probe, jobs, calls, hangs: 0, starting_since: Some(Instant::now()) }
    }

    pub(super) fn run<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&Calls) -> Fact<T> + Send + 'static,
    ) -> Fact<T> {
        if self.hangs >= 2 {
            return Fact::unreadable(
                Cause::Timeout,
                "not queried, because NVML has stopped responding",
            );
        }
        let answer = self.begin(job);
        self.finish(&answer)
    }

    pub(super) fn begin<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Calls) -> Fact<T> + Send + 'static,
    ) -> Receiver<Fact<T>> {
        let (sender, answer) = mpsc::channel();
        self.calls.begin(INIT);
        let _ = self.jobs.send(Box::new(move |calls| drop(sender.send(job(calls)))));
        answer
    }

    pub(super) fn finish<T>(&mut self, answer: &Receiver<Fact<T>>) -> Fact<T> {
        loop {
            let result = answer.recv_timeout(Observer::TICK);
            let (name, since) = self.calls.current();
            let starting = name == INIT || name == ATTACH;
            if starting {
                self.mention_slow_start();
            }
            match result {
                Ok(fact) => return fact,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Fact::unreadable(Cause::Error, format!("{name} could not be run"));
                }
            }
            let deadline = if starting { self.probe.init_deadline } else { self.probe.deadline };
            let deadline = if self.hangs > 0 { deadline.min(GRACE) } else { deadline };
            if self.probe.observer.stopped() {
                self.hangs = 2;
                return Fact::unreadable(Cause::Interrupted, format!("interrupted during {name}"));
            }
            if since.elapsed() > deadline {
                *self =
                    Self { hangs: self.hangs + 1, starting_since: None, ..Self::new(self.probe) };
                let reason = format!("{name} gave no answer in {} s", deadline.as_secs_f64());
                return Fact::unreadable(Cause::Timeout, reason);
            }
        }
    }

    fn mention_slow_start(&mut self) {
        if self.starting_since.take_if(|since| since.elapsed() > Observer::SLOW_START).is_some() {
            let deadline = self.probe.init_deadline;
            (self.probe.observer.notify)(Progress::Starting { driver: "NVML", deadline });
        }
    }
}
