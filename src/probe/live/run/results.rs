//! Collects the results of a run.

use std::collections::BTreeMap;

use super::transfer::Transfer;
use crate::probe::live::plan::{Flow, Reach};
use crate::probe::live::workers::StepError;
use crate::snapshot::{
    Attempt, BusId, Delivery, FailedStep, Live, Mechanism, Memory, Program, Record, Skip,
    SkipReason, Step, Trial,
};

/// Why a transfer was run, which decides where its result is stored in the flow's `Trial`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Alone,
    /// A repeat of a transfer that passed alone. Only a failure replaces the earlier result.
    Again,
    /// Like `Again`, but a higher bandwidth also replaces the earlier result.
    Retimed,
    BothDirections,
    Together,
    Soak,
}

pub(super) struct Recorder {
    trials: BTreeMap<Flow, Trial>,
    pub(super) live: Live,
    /// The GPUs that take no further part, and why.
    withdrawn: BTreeMap<BusId, Skip>,
    pub(super) soaking: bool,
    pub(super) soak_transfers: u64,
    pub(super) soak_failures: u64,
}

impl Recorder {
    pub(super) fn new(buffer_bytes: usize) -> Self {
        let (trials, withdrawn) = Default::default();
        let live = Live { buffer_bytes: buffer_bytes as u64, ..Live::default() };
        Self { trials, live, withdrawn, soaking: false, soak_transfers: 0, soak_failures: 0 }
    }

    pub(super) fn finish(self) -> (Live, Vec<Record>) {
        let record = |(flow, outcome): (Flow, Trial)| {
            let (to, mechanism) = match flow.reach {
                Reach::Own => (Memory::Gpu(flow.gpu.into()), Mechanism::InProcess),
                Reach::Host => (Memory::Host, Mechanism::InProcess),

                Reach::Peer(peer, mechanism) => (Memory::Gpu(peer.into()), mechanism),
            };
            Record { from: flow.gpu.into(), to, mechanism, program: Program::Topo, outcome }
        };
        (self.live, self.trials.into_iter().map(record).collect())
    }

    pub(super) fn get(&self, flow: Flow) -> Option<&Trial> {
        self.trials.get(&flow)
    }

    pub(super) fn trial(&mut self, flow: Flow) -> &mut Trial {
        self.trials.entry(flow).or_default()
    }

    pub(super) fn passed_self_test(&self, gpu: BusId) -> bool {
        self.passed(Flow::own(gpu)) && self.passed(Flow::host(gpu))
    }

    pub(super) fn passed(&self, flow: Flow) -> bool {
        self.get(flow).is_some_and(Trial::passed)
    }

    /// Whether a step of the flow has failed or was skipped. Wrong data does not end a flow.
    pub(super) fn has_ended(&self, flow: Flow) -> bool {
        self.get(flow)
            .is_some_and(|trial| trial.skipped.is_some() || trial.failures().next().is_some())
    }

    /// The reason why one of the flow's GPUs was withdrawn from the test, if one was.
    pub(super) fn withdrawal_reason(&self, flow: Flow) -> Option<&Skip> {
        flow.gpus().find_map(|gpu| self.withdrawn.get(&gpu))
    }

    pub(super) fn is_present(&self, gpu: BusId) -> bool {
        !self.withdrawn.contains_key(&gpu)
    }

    pub(super) fn record(&mut self, transfer: &Transfer, purpose: Purpose, mut attempt: Attempt) {
        let bytes = transfer.pattern.bytes;
        if let Delivery::Wrong(damage) = &mut attempt.delivery
            && bytes as u64 != self.live.buffer_bytes
        {
            damage.of_words = Some(bytes as u64 / 4);
        }
        if purpose == Purpose::Soak {
            self.count_in_soak(transfer.flow, &attempt.delivery);
        }
        let trial = self.trial(transfer.flow);
        let Some(way) = transfer.way else { return trial.atomics = Some(attempt.delivery) };
        match purpose {
            Purpose::Again if attempt.passed() => {}
            Purpose::Retimed
                if attempt.passed() && attempt.gb_per_s < trial.ways[&way].gb_per_s => {}
            Purpose::Alone | Purpose::Again | Purpose::Retimed => {
                _ = trial.ways.insert(way, attempt)
            }
            Purpose::BothDirections => _ = trial.both_directions.insert(way, attempt),
            Purpose::Together => _ = trial.together.insert(way, attempt),
            Purpose::Soak if attempt.passed() => {}
            Purpose::Soak => {
                _ = trial
                    .soak
                    .get_or_insert_default()
                    .first_failures
                    .entry(way)
                    .or_insert(attempt.delivery)
            }
        }
    }

    /// Records the result of a signalling test. Earlier wrong data is replaced only by a failure
    /// that ends the flow.
    pub(super) fn record_signals(&mut self, flow: Flow, delivery: Delivery) {
        if self.soaking {
            self.count_in_soak(flow, &delivery);
        }
        let signals = &mut self.trial(flow).signals;
        if !matches!(
            (&*signals, &delivery),
            (Some(Delivery::Wrong(_)), Delivery::Ok | Delivery::Wrong(_))
        ) {
            *signals = Some(delivery);
        }
    }

    fn count_in_soak(&mut self, flow: Flow, delivery: &Delivery) {
        let failures = u64::from(*delivery != Delivery::Ok);
        self.soak_transfers += 1;
        self.soak_failures += failures;
        let soak = self.trial(flow).soak.get_or_insert_default();
        soak.transfers += 1;
        soak.failures += failures;
    }

    /// Records the error of a step other than a transfer: as a skip if the error is not the
    /// hardware's fault, and otherwise as a failure.
    pub(super) fn record_step_error(&mut self, flow: Flow, step: Step, error: &StepError) {
        match error.as_skip() {
            Some(skip) => self.skip(flow, skip),
            None => {
                let failed = FailedStep { step, failure: error.failure() };
                self.trial(flow).failed_step.get_or_insert(failed);
            }
        }
    }

    /// Marks a flow as skipped. An interruption during a soak test is not recorded: it is a normal
    /// way to end the soak, and the earlier results are still valid.
    pub(super) fn skip(&mut self, flow: Flow, skip: Skip) {
        if !(self.soaking && skip.reason == SkipReason::Interrupted) {
            self.trial(flow).skipped.get_or_insert(skip);
        }
    }

    /// Keeps a GPU out of the rest of the test.
    pub(super) fn withdraw(&mut self, gpu: BusId, skip: Skip) {
        if self.passed_self_test(gpu) && skip.reason != SkipReason::Interrupted {
            self.live.withdrawn.entry(gpu.into()).or_insert(skip.clone());
        }
        self.withdrawn.entry(gpu).or_insert(skip);
    }

    /// Withdraws a GPU unless it has passed its self-test.
    pub(super) fn withdraw_unless_self_test_passed(&mut self, gpu: BusId) {
        if !self.passed_self_test(gpu) {
            let skipped = |flow: Flow| self.get(flow)?.skipped.clone();
            let skip = skipped(Flow::own(gpu)).or(skipped(Flow::host(gpu)));
            let skip = skip
                .unwrap_or(Skip::new(SkipReason::FailedSelfTest, "the GPU failed its self-test"));
            self.withdraw(gpu, skip);
        }
    }
}
