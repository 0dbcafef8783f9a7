//! Handles a failure: decides which flow to record it for, and which GPUs can still be tested.

use itertools::Itertools;

use super::Runner;
use super::hangs::{CLASS_HANGS, Culprit, GPU_HANGS, RUN_HANGS};
use super::results::Purpose;
use super::transfer::{self, Pace, Phase, Stop, Transfer};
use crate::probe::live::plan::{Flow, RouteClass};
use crate::probe::live::workers::{Role, StepError};
use crate::snapshot::{Attempt, BusId, Delivery, Skip, SkipReason, Step, Way};

impl Runner<'_, '_> {
    /// Records the step that stopped a transfer.
    pub(super) fn record_stop(&mut self, transfer: &Transfer, purpose: Purpose, stop: &Stop) {
        let (flow, error) = (transfer.flow, &stop.error);
        match (stop.stage, error.as_skip()) {
            (_, Some(skip)) => self.results.skip(flow, skip),
            (Phase::Fill(gpu), None) if flow.peer().is_some() => {
                self.record_failed_step(Flow::own(gpu), Step::Fill, error);
                let detail = format!("{} failed to write to its own memory", self.name(gpu));
                self.results.skip(flow, Skip::new(SkipReason::FailedSelfTest, detail));
            }
            (Phase::ReadBack, None) => self.record_failed_step(flow, Step::ReadBack, error),
            (Phase::Fill(_) | Phase::Move, None) => {
                self.results.record(transfer, purpose, Delivery::Failed(error.failure()).into());
                self.note_failure(flow, error);
            }
        }
    }

    /// Records the failure of a step other than a transfer.
    pub(super) fn record_failed_step(&mut self, flow: Flow, step: Step, error: &StepError) {
        self.results.record_step_error(flow, step, error);
        self.note_failure(flow, error);
    }

    pub(super) fn note_failure(&mut self, flow: Flow, error: &StepError) {
        match self.plan.pairing(flow) {
            None => self.results.withdraw_unless_self_test_passed(flow.gpu),
            Some(pairing) if matches!(error, StepError::Hang(_)) => {
                self.hangs.note_hang(flow, pairing.class);
            }
            Some(_) => {}
        }
    }

    /// The reason to skip a flow, if similar flows have hung too often.
    pub(super) fn too_many_hangs(&self, flow: Flow) -> Option<Skip> {
        let class = self.plan.pairing(flow)?.class;
        let detail = match self.hangs.culprit(flow, class)? {
            Culprit::Gpu(gpu) => {
                format!("transfers with {} had already hung {GPU_HANGS} times", self.name(gpu))
            }
            Culprit::Run => format!("the test stopped after {RUN_HANGS} hangs"),
            Culprit::Class => {
                let routes = match class {
                    RouteClass::NvLink => "over NVLink",
                    RouteClass::Switch => "through a PCIe switch",
                    RouteClass::Cpu => "through a CPU",
                    RouteClass::Sockets => "between NUMA nodes",
                    RouteClass::Unknown => "with an unknown route",
                };
                format!("the first {CLASS_HANGS} pairs {routes} had all hung")
            }
        };
        Some(Skip::new(SkipReason::TooManyHangs, detail))
    }

    /// Restarts the workers. A GPU can remain stuck after a failure, and its other pairs must not
    /// be blamed for that, so each GPU that was involved repeats its self-test.
    pub(super) fn recover(&mut self, flows: &[Flow]) {
        self.workers.kill_all();
        for gpu in flows.iter().flat_map(|flow| flow.gpus()).unique() {
            if self.results.is_present(gpu)
                && let Err(error) = self.repeat_self_test(gpu)
            {
                self.workers.kill_all();
                self.withdraw_as_stuck(gpu, &error);
            }
        }
    }

    pub(super) fn withdraw_as_stuck(&mut self, gpu: BusId, error: &StepError) {
        let detail =
            format!("{} did not recover after an earlier failure in the test", self.name(gpu));
        let skip = error.as_skip().unwrap_or(Skip::new(SkipReason::DidNotRecover, detail));
        self.results.withdraw(gpu, skip);
    }

    /// Returns an error only if a step fails or hangs. Wrong data is the GPU's own fault, and is
    /// recorded in its results.
    fn repeat_self_test(&mut self, gpu: BusId) -> Result<(), StepError> {
        self.open(Role::Main, gpu)?;
        for (flow, way) in [Flow::own(gpu), Flow::host(gpu)].into_iter().cartesian_product(Way::ALL)
        {
            let mut transfer = self.transfer(flow, way);
            transfer.pattern.bytes = self.plan.untimed_bytes;
            let mut attempts: Vec<Attempt> = Vec::new();
            transfer::run(self.workers, &[transfer], Pace::ONCE, || (), &mut attempts)
                .map_err(|stop| stop.error)?;
            for attempt in attempts {
                self.results.record(&transfer, Purpose::Again, attempt);
            }
        }
        self.results.withdraw_unless_self_test_passed(gpu);
        Ok(())
    }
}
