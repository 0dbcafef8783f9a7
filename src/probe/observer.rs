//! Waiting: never without bound, and so that a front end can follow it and stop it.

use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, thread};

/// Something worth telling a person who is waiting.
#[derive(Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's sentence names its fields")]
pub enum Progress<'a> {
    /// This `driver` is slow to start, and has until the `deadline`.
    #[non_exhaustive]
    Starting { driver: &'a str, deadline: Duration },
    /// The live test has `done` so many of its `total` steps, and begins another `subject`.
    #[non_exhaustive]
    Testing { done: usize, total: usize, subject: &'a str },
    /// Its `subject` has not finished after the time `waited`. It is given up after making no
    /// progress for as long as the `deadline`.
    #[non_exhaustive]
    Waiting { subject: &'a str, waited: Duration, deadline: Duration },
    /// A soak has run for `elapsed` of its `duration`, with so many `transfers` and `failures`.
    #[non_exhaustive]
    Soaking { elapsed: Duration, duration: Duration, transfers: u64, failures: u64 },
}

#[derive(Clone)]
pub(crate) struct Observer {
    /// Once set, the probe returns what it has.
    pub(crate) stop: Arc<AtomicBool>,
    pub(crate) notify: Arc<dyn Fn(Progress<'_>) + Send + Sync>,
}

impl Observer {
    /// How often a wait looks up to see whether it should go on.
    pub(super) const TICK: Duration = Duration::from_millis(50);
    /// How long a driver may be starting before that is mentioned.
    pub(super) const PATIENCE: Duration = Duration::from_secs(2);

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
