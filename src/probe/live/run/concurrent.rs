//! Concurrent timed transfers: first both directions of each route, then all GPUs at once.

use super::Runner;
use super::results::Purpose;
use super::transfer::{Pace, Transfer};
use crate::probe::live::plan::{self, Flow};
use crate::snapshot::{BusId, Mechanism, Way};

pub(super) fn all(runner: &mut Runner<'_, '_>) {
    for gpu in runner.plan.ids() {
        let host = Flow::host(gpu);
        if works(runner, host) {
            runner.describe(&format!("{} and the host, both directions", runner.name(gpu)));
            let read = runner.transfer(host, Way::CopyRead);
            let write = Transfer { lane: 1, ..runner.transfer(host, Way::CopyWrite) };
            runner.attempt(&[read, write], Purpose::BothDirections, Pace::CONCURRENT);
        }
    }
    for (a, b) in runner.plan.unordered_pairs() {
        let flows = [between(a, b), between(b, a)];
        if flows.iter().all(|&flow| works(runner, flow)) {
            runner.describe(&format!("{} and {}, both directions", runner.name(a), runner.name(b)));
            round(runner, &flows, Way::CopyWrite, Purpose::BothDirections);
        }
    }

    runner.describe("all GPUs at once");
    for way in [Way::CopyRead, Way::CopyWrite] {
        let hosts: Vec<Flow> = working_gpus(runner).into_iter().map(Flow::host).collect();
        round(runner, &hosts, way, Purpose::Together);
    }
    let pairs = plan::far_pairs(&working_gpus(runner), |a, b| works(runner, between(a, b)));
    let flows: Vec<Flow> = pairs.into_iter().map(|(a, b)| between(a, b)).collect();
    round(runner, &flows, Way::CopyWrite, Purpose::Together);
    runner.disconnect();
}

fn round(runner: &mut Runner<'_, '_>, flows: &[Flow], way: Way, purpose: Purpose) {
    let transfers: Vec<Transfer> = flows.iter().map(|&flow| runner.transfer(flow, way)).collect();
    runner.attempt(&transfers, purpose, Pace::CONCURRENT);
}

fn between(gpu: BusId, peer: BusId) -> Flow {
    Flow::between(gpu, peer, Mechanism::InProcess)
}

fn working_gpus(runner: &Runner<'_, '_>) -> Vec<BusId> {
    runner.plan.ids().into_iter().filter(|&gpu| works(runner, Flow::host(gpu))).collect()
}

/// Whether a flow is direct (not staged through the host) and has passed so far. A flow that cannot
/// run because the test was interrupted still counts, so that it is recorded as untested.
fn works(runner: &Runner<'_, '_>, flow: Flow) -> bool {
    let is_direct = flow.peer().is_none() || runner.plan.access(flow).is_some();
    let may_run =
        runner.results.withdrawal_reason(flow).is_none() || runner.workers.ended().is_some();
    is_direct && may_run && runner.results.passed(flow)
}
