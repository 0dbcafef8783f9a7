//! Two running kernels that signal each other, as those of a collective do.

use super::Runner;
use super::results::Purpose;
use super::transfer::{self, Phase};
use crate::probe::live::LiveTest;
use crate::probe::live::plan::{self, Flow};
use crate::snapshot::{BusId, Delivery, Mechanism, Way};

/// Each GPU sends to one peer, half way around the list of GPUs. Only the soak test covers the
/// other pairs.
pub(super) fn one_round(runner: &mut Runner<'_, '_>) {
    let working = |gpu: BusId, peer: BusId| {
        let flows = [Mechanism::Export, Mechanism::Ipc]
            .map(|mechanism| Flow::between(gpu, peer, mechanism));
        flows.into_iter().find(|&flow| {
            runner.results.passed(flow) && runner.results.withdrawal_reason(flow).is_none()
        })
    };
    let pairs = plan::far_pairs(&runner.plan.ids(), |gpu, peer| working(gpu, peer).is_some());
    let flows: Vec<Flow> = pairs.into_iter().filter_map(|(gpu, peer)| working(gpu, peer)).collect();
    round(runner, flows);
}

/// Connects all the flows, but runs them one at a time, because a waiting kernel could block
/// another.
pub(super) fn round(runner: &mut Runner<'_, '_>, mut flows: Vec<Flow>) {
    let mut waiting = flows.clone();
    while let Some(&flow) = waiting.last() {
        let done = match runner.connect(&flows) {
            Ok(()) => {
                signal(runner, flow);
                flow
            }
            Err(left_out) => {
                flows.retain(|&other| other != left_out);
                left_out
            }
        };
        waiting.retain(|&other| other != done);
    }
}

fn signal(runner: &mut Runner<'_, '_>, flow: Flow) {
    let mut write = runner.transfer(flow, Way::KernelWrite);
    write.pattern.bytes = LiveTest::SMALLEST_BUFFER as usize;
    match transfer::signal(runner.workers, write) {
        Ok(Some(delivery)) => runner.results.record_signals(flow, delivery),
        Ok(None) => {}
        Err(stop) => {
            if matches!(stop.stage, Phase::Move) && stop.error.as_skip().is_none() {
                runner.results.record_signals(flow, Delivery::Failed(stop.error.failure()));
                runner.note_failure(flow, &stop.error);
            } else {
                runner.record_stop(&write, Purpose::Again, &stop);
            }
            runner.recover(&[flow]);
        }
    }
}
