//! Runs NCCL on this machine: first with the user's settings, and then with settings that may work
//! around a failure.

use std::time::{Duration, Instant};

use itertools::Itertools;

use crate::answers::nccl::Search;
use crate::probe::{self, Deadlines, LiveTest, Probe, Ranks};
use crate::snapshot::{Cause, Ending, Fact, NcclSetting, Run, RunKind, Skip, SkipReason, Snapshot};
use crate::topology::{Device, Topology};

/// How many timeouts NCCL may take to start. Healthy starts have been silent for 55 s
/// (NVIDIA/nccl#1646), and a timeout is 10 s by default.
const DEADLINES_TO_START: u32 = 8;
/// After this many timeouts or NCCL start times, whichever is longer, the search skips the settings
/// that are unlikely to help.
const LONG_SEARCH: u32 = 12;

/// Adds the runs to the snapshot. It does nothing unless the live test has found an NCCL library.
pub(super) fn run_nccl(probe: &Probe, test: &LiveTest, snapshot: &mut Snapshot) {
    let Some(library) = snapshot.live.known().and_then(|live| live.nccl.known()).cloned() else {
        return;
    };
    let topology = Topology::of_any(snapshot);
    let is_healthy = |gpu: &&Device| topology.passed_self_test(gpu) && !topology.is_unusable(gpu);
    let gpus = topology.selected_gpus().filter(is_healthy).collect_vec();
    if gpus.is_empty() {
        if let Some(live) = snapshot.live.known_mut() {
            live.nccl = Fact::unreadable(Cause::Error, "no usable GPU passed its self-test");
        }
        return;
    }
    let each = gpus.iter().flat_map(|&gpu| vec![gpu; 1 + test.extra_ranks]);
    let mut ranks = Ranks::new(probe, test, &topology, library, each);
    // The ranks create their contexts and connections partly one after another, so more ranks need
    // more time.
    let deadline =
        probe.deadline.mul_f64(1.0 + (gpus.len() * (1 + test.extra_ranks)) as f64 / 16.0);
    let search = Search::new(&topology, gpus, probe::own_variables());

    let (mut runs, mut next, mut began) = (Vec::<Run>::new(), Some(NcclSetting::new()), None);
    while let Some(setting) = next {
        let start = slowest_start(&runs);
        let deadlines = Deadlines {
            start: start
                .map_or(DEADLINES_TO_START * probe.deadline, |start| deadline.max(3 * start)),
            step: if runs.is_empty() { 3 * deadline } else { deadline },
        };
        runs.push(if search.is_safe(&setting) {
            ranks.run(setting, deadlines)
        } else {
            let skip = Skip::new(
                SkipReason::EarlierFailure,
                "it would use peer access between two GPUs that may hang",
            );
            ranks.record(RunKind::Node, setting, Ending::Skipped(skip))
        });
        let long = LONG_SEARCH * probe.deadline.max(slowest_start(&runs).unwrap_or_default());
        next = search.next(&runs, began.get_or_insert_with(Instant::now).elapsed() > long);
    }
    snapshot.runs = runs;
}

pub(super) fn slowest_start(runs: &[Run]) -> Option<Duration> {
    runs.iter().filter_map(|run| run.start_seconds).reduce(f64::max).map(Duration::from_secs_f64)
}
