//! The live test as the command line runs it: its flags, its signals and its progress bar.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::{output, source, values};

use crate::answers::Unknown;
use crate::probe::{LiveTest, Probe, Progress, program};
use crate::snapshot::Snapshot;
use crate::util::words;

#[derive(Args)]
pub(super) struct LiveArgs {
    /// Also measure bandwidth and read latency, between each pair of GPUs and to host memory
    #[arg(long, conflicts_with = "no_live")]
    bandwidth: bool,
    /// Measure bandwidth three times: for each route alone, in both directions at once, and with
    /// all GPUs at once
    #[arg(long, conflicts_with = "no_live")]
    concurrent: bool,
    /// After the normal test, keep all GPUs transferring data for this long (such as 90s or 2h),
    /// and check every transfer
    #[arg(long, conflicts_with = "no_live", value_name = "DURATION", value_parser = soak_duration)]
    soak: Option<Duration>,
    /// How much data each test moves, from 64K to 4G. A bandwidth test uses at least four times the
    /// size of the L2 cache [default: 4M, or 64M for bandwidth and soak tests]
    #[arg(long, conflicts_with = "no_live", value_name = "SIZE", value_parser = values::buffer_size)]
    buffer_size: Option<u64>,
    /// Also test GPUs that are in use, which takes hundreds of MiB of memory from their jobs. This
    /// also tests pairs that could freeze the machine while a job is running
    #[arg(long, conflicts_with = "no_live")]
    include_busy: bool,
    /// After the normal test, run the NCCL library that a job would load. If it fails, search for a
    /// setting under which it passes
    #[arg(long, conflicts_with = "no_live")]
    nccl: bool,
    /// Run the NCCL test with this libnccl.so.2 file
    #[arg(long, conflicts_with = "no_live", value_name = "PATH")]
    nccl_library: Option<PathBuf>,
    /// With --nccl: run this many ranks (processes) on each GPU, so that a machine with one GPU can
    /// run the test
    #[arg(long, conflicts_with = "no_live", value_name = "N", default_value = "1", value_parser = clap::value_parser!(u8).range(1..=8))]
    ranks_per_gpu: u8,
}

impl LiveArgs {
    /// The test that the flags ask for.
    pub(super) fn test(&self) -> LiveTest {
        let mut test = LiveTest::new()
            .include_busy(self.include_busy)
            .bandwidth(self.bandwidth)
            .concurrent(self.concurrent)
            .nccl(self.nccl)
            .ranks_per_gpu(self.ranks_per_gpu.into());
        if let Some(path) = &self.nccl_library {
            // The dynamic loader would search its library path for a name without a slash.
            test = test.nccl_library(std::path::absolute(path).unwrap_or(path.clone()));
        }
        if let Some(bytes) = self.buffer_size {
            test = test.buffer_bytes(bytes);
        }
        if let Some(duration) = self.soak {
            test = test.soak(duration);
        }
        test
    }

    /// Reports the tests that the flags ask for but for which a saved snapshot has no results.
    pub(super) fn missing_from(&self, snapshot: &Snapshot) -> Option<Unknown> {
        let live = snapshot.live.known();
        let mut attempts = snapshot.results.iter().flat_map(|record| record.outcome.ways.values());
        let has_rates = attempts.any(|attempt| attempt.gb_per_s.is_some());
        let has_rounds = snapshot.results.iter().any(|record| {
            !record.outcome.together.is_empty() || !record.outcome.both_directions.is_empty()
        });
        let has_nccl = live.is_some_and(|live| !live.nccl.is_not_collected());
        let tests = [
            ("--bandwidth", self.bandwidth, has_rates),
            ("--concurrent", self.concurrent, has_rounds),
            ("--nccl", self.nccl || self.nccl_library.is_some(), has_nccl),
            ("--soak", self.soak.is_some(), live.is_some_and(|live| live.soak.is_some())),
        ];
        let missing = tests.iter().filter(|&&(_, is_asked, was_run)| is_asked && !was_run);
        let flags = words::list(missing.map(|(flag, ..)| flag));
        let text = format!("{flags} can only run on a live machine with its drivers");
        (!flags.is_empty()).then(|| Unknown::gap("not-run", text))
    }
}

/// A bare number is seconds, as it is for `--deadline`.
fn soak_duration(text: &str) -> Result<Duration, &'static str> {
    const LONGEST: Duration = Duration::from_secs(30 * 86_400);
    let duration =
        humantime::parse_duration(text).or(humantime::parse_duration(&format!("{text}s")));
    match duration {
        Ok(duration) if !duration.is_zero() && duration <= LONGEST => Ok(duration),
        _ => Err("give a time of up to 30 days, such as 90s, 10m or 2h"),
    }
}

/// Runs `work` with a probe that shows its progress and that stops on a signal.
pub(super) fn watch<T>(probe: Probe, work: impl FnOnce(&Probe) -> T) -> T {
    // The first signal ends the test and prints what is known. A second one ends the program.
    let stop = Arc::default();
    let hangup = (!program::ignores_hangups()).then_some(SIGHUP);
    for signal in [SIGINT, SIGTERM].into_iter().chain(hangup) {
        let _ = signal_hook::flag::register_conditional_default(signal, Arc::clone(&stop));
        let _ = signal_hook::flag::register(signal, Arc::clone(&stop));
    }
    let display = Arc::new(Display::new());
    let shown = Arc::clone(&display);
    let probe = probe.cancelled_by(stop).on_progress(move |progress| shown.show(progress));
    let result = work(&probe);
    display.bar.finish_and_clear();
    result
}

/// Shows a progress bar on a terminal. Without a terminal, a soak test prints one line a minute.
struct Display {
    bar: ProgressBar,
    minutes_reported: AtomicU64,
}

impl Display {
    fn new() -> Self {
        let style = ProgressStyle::with_template("{bar:24} {percent:>3}%  {wide_msg}");
        let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
        Self { bar, minutes_reported: AtomicU64::new(0) }
    }

    fn show(&self, progress: Progress<'_>) {
        match progress {
            Progress::Testing { done, total, subject } => {
                self.draw(done as u64, total as u64, subject.into());
            }
            Progress::Soaking { elapsed, duration, transfers, failures } => {
                let text = format!(
                    "the soak test has run for {} of {}: {failures} of {} failed",
                    humantime::format_duration(Duration::from_secs(elapsed.as_secs())),
                    humantime::format_duration(duration),
                    words::count(transfers as usize, "transfer"),
                );
                let minutes = elapsed.as_secs() / 60;
                if self.bar.is_hidden()
                    && self.minutes_reported.swap(minutes, Ordering::Relaxed) < minutes
                {
                    output::say(&text);
                }
                self.draw(elapsed.as_millis() as u64, duration.as_millis() as u64, text);
            }
            Progress::Waiting { subject, waited, deadline } => self.bar.suspend(|| {
                output::say(&format!(
                    "still waiting for {subject} after {} s; it counts as hung after {} s without \
                     progress",
                    waited.as_secs(),
                    deadline.as_secs()
                ));
            }),
            Progress::Starting { .. } => self.bar.suspend(|| source::mention_slow_start(progress)),
        }
    }

    fn draw(&self, done: u64, total: u64, text: String) {
        self.bar.set_length(total);
        self.bar.set_position(done);
        self.bar.set_message(text);
    }
}
