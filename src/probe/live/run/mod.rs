//! Carries out a plan: first each GPU's self-test, then one pair at a time, then many pairs at
//! once.

mod concurrent;
mod connect;
mod hangs;
mod multicast;
mod pairs;
mod recover;
mod results;
mod retime;
mod self_test;
mod signals;
mod soak;
mod transfer;

use std::collections::{BTreeMap, BTreeSet};

use hangs::Hangs;
use results::{Purpose, Recorder};
use transfer::{Pace, Transfer};

use super::plan::{Flow, Plan};
use super::workers::Workers;
use crate::probe::Progress;
use crate::probe::cuda::Pattern;
use crate::probe::sysfs::Sysfs;
use crate::snapshot::{BusId, Fact, Skip, Snapshot, Way};

/// Runs the test. Adds its results to the snapshot, with each PCIe link's state under load.
pub(super) fn all(plan: &Plan, workers: &mut Workers<'_>, sysfs: &Sysfs, snapshot: &mut Snapshot) {
    let mut runner = Runner::new(plan, workers);
    self_test::open_all(&mut runner);
    // The per-GPU workers create their contexts during the next stages, unless that would disturb a
    // measurement.
    if !plan.timed {
        pairs::start_ranks(&mut runner);
    }
    let loaded = self_test::all(&mut runner, sysfs);
    pairs::within_one_process(&mut runner);
    if plan.timed {
        pairs::through_the_host(&mut runner);
        retime::slow_flows(&mut runner);
    }
    if plan.concurrent {
        concurrent::all(&mut runner);
    }
    pairs::across_processes(&mut runner);
    signals::one_round(&mut runner);
    runner.results.live.multicast = multicast::run(&mut runner);
    runner.results.live.soak = plan.soak.map(|duration| soak::run(&mut runner, duration));
    runner.disconnect();

    let (live, records) = runner.results.finish();
    (snapshot.live, snapshot.results) = (Fact::Known(live), records);
    for (id, link) in loaded {
        if let Some(end) = snapshot.pci.get_mut(&id.into()).and_then(|f| f.link.known_mut()) {
            end.loaded = Some(link);
        }
    }
}

/// What the stages of a run share.
struct Runner<'a, 'p> {
    plan: &'a Plan,
    workers: &'a mut Workers<'p>,
    results: Recorder,
    hangs: Hangs,
    /// The flows whose GPU currently has access to the memory.
    connected: BTreeSet<Flow>,
    /// The value of `Workers::generation` when `connected` was valid. Killing the workers
    /// disconnects every flow.
    generation: u64,
    /// The flows that could not be connected, or not be disconnected again.
    unconnectable: BTreeSet<Flow>,
    /// The GPUs that a second process cannot use, and why.
    single_process: BTreeMap<BusId, Skip>,
    seed: u32,
    announced: usize,
}

impl<'a, 'p> Runner<'a, 'p> {
    fn new(plan: &'a Plan, workers: &'a mut Workers<'p>) -> Self {
        Self {
            plan,
            workers,
            results: Recorder::new(plan.bytes),
            hangs: Hangs::default(),
            connected: BTreeSet::new(),
            generation: 0,
            unconnectable: BTreeSet::new(),
            single_process: BTreeMap::new(),
            // What an earlier run left in memory must not match this run's patterns.
            seed: fastrand::u32(..),
            announced: 0,
        }
    }

    /// Reports progress: the next self-test or pair is starting.
    fn announce(&mut self, subject: &str) {
        self.describe(subject);
        self.announced += 1;
    }

    /// Reports what is being done, without advancing the count. In the total, each pair counts
    /// twice: within one process, and across processes.
    fn describe(&self, subject: &str) {
        let total = self.plan.gpus.len() + 2 * self.plan.pairings.len();
        self.workers.notify(Progress::Testing { done: self.announced, total, subject });
    }

    fn name(&self, gpu: BusId) -> &'a str {
        &self.plan.gpu(gpu).name
    }

    /// A transfer of a whole buffer, with a fresh pattern.
    fn transfer(&mut self, flow: Flow, way: Way) -> Transfer {
        self.seed = self.seed.wrapping_add(0x6d2b_79f5);
        let pattern = Pattern { seed: self.seed, bytes: self.plan.bytes_of(flow) };
        Transfer { flow, way: Some(way), lane: 0, pattern }
    }

    /// Runs transfers at the same time and records the results. If one fails, the others are run
    /// again without it, so that only the failed one is blamed. Returns whether all completed, with
    /// right or wrong data.
    fn attempt(&mut self, transfers: &[Transfer], purpose: Purpose, pace: Pace) -> bool {
        self.attempt_with(transfers, purpose, pace, || ())
    }

    /// Like `attempt`, but calls `while_moving` while the data is being transferred.
    fn attempt_with(
        &mut self,
        transfers: &[Transfer],
        purpose: Purpose,
        pace: Pace,
        mut while_moving: impl FnMut(),
    ) -> bool {
        // A concurrent measurement needs at least two transfers.
        let fewest =
            if matches!(purpose, Purpose::BothDirections | Purpose::Together) { 2 } else { 1 };
        let mut waiting = transfers.to_vec();
        while waiting.len() >= fewest {
            let flows: Vec<Flow> = waiting.iter().map(|transfer| transfer.flow).collect();
            if let Err(flow) = self.connect(&flows) {
                waiting.retain(|transfer| transfer.flow != flow);
                continue;
            }
            let mut attempts = Vec::new();
            let result =
                transfer::run(self.workers, &waiting, pace, &mut while_moving, &mut attempts);
            let reached = attempts.len();
            for (transfer, attempt) in waiting.iter().zip(attempts) {
                self.results.record(transfer, purpose, attempt);
            }
            let Err(stop) = result else { return waiting.len() == transfers.len() };
            let stopped = waiting[stop.index];
            self.record_stop(&stopped, purpose, &stop);
            self.recover(&flows);
            waiting.drain(..reached);
            waiting.retain(|transfer| transfer.flow != stopped.flow);
        }
        false
    }
}
