//! Lets a front end follow the probe's progress and cancel it. Every wait has a timeout.

use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, thread};

/// A progress report for a user who is waiting.
#[derive(Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's sentence names its fields")]
pub enum Progress<'a> {
    /// This `driver` is slow to start. The probe waits for it for at most `deadline`.
    #[non_exhaustive]
    Starting { driver: &'a str, deadline: Duration },
    /// The live test has finished `done` of its `total` steps, and is starting `subject`.
    #[non_exhaustive]
    Testing { done: usize, total: usize, subject: &'a str },
    /// The step `subject` has not finished after the time `waited`. It counts as hung if it makes
    /// no progress for as long as `deadline`.
    #[non_exhaustive]
    Waiting { subject: &'a str, waited: Duration, deadline: Duration },
    /// The soak test has run for `elapsed` of its `duration`. It has made this many `transfers`,
    /// with this many `failures`.
    #[non_exhaustive]
    Soaking { elapsed: Duration, duration: Duration, transfers: u64, failures: u64 },
}

#[derive(Clone)]
pub(crate) struct Observer {
    /// When this is set, the probe stops and returns its results so far.
    pub(crate) stop: Arc<AtomicBool>,
    pub(crate) notify: Arc<dyn Fn(Progress<'_>) + Send + Sync>,
}

impl Observer {
    /// How often a wait checks for cancellation and for its timeout.
    pub(super) const TICK: Duration = Duration::from_millis(50);
    /// How long a driver may take to start before the user is told that it is slow.
    pub(super) const SLOW_START: Duration = Duration::from_secs(2);

    pub(crate) fn stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}

impl Default for Observer {
    fn default() -> Self {
        Self { stop: Arc::default(), notify: Arc::new(|_| ()) }
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observer").finish_non_exhaustive()
    }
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
