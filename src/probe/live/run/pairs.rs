//! Tests one ordered pair at a time, so that each failure points to one pair: first within one
//! process, then across processes.

use super::Runner;
use super::results::Purpose;
use super::transfer::{self, Pace, Phase, Transfer};
use crate::probe::cuda::Pattern;
use crate::probe::live::LiveTest;
use crate::probe::live::plan::{Flow, Pairing, RouteClass};
use crate::probe::live::workers::Role;
use crate::snapshot::{Damage, Delivery, Failure, Mechanism, Skip, SkipReason, Step, Trial, Way};

/// What a job's kernels do with memory that they have mapped.
pub(super) const WAYS_ACROSS_PROCESSES: [Way; 2] = [Way::KernelRead, Way::KernelWrite];
/// Atomics are far slower than copies, so they cover only the start of a buffer.
const ATOMIC_BYTES: usize = LiveTest::SMALLEST_BUFFER as usize;

pub(super) fn within_one_process(runner: &mut Runner<'_, '_>) {
    let plan = runner.plan;
    for (gpu, peer) in plan.pairs() {
        runner.announce(&format!("{} to {}", runner.name(gpu), runner.name(peer)));
        let flow = Flow::between(gpu, peer, Mechanism::InProcess);
        match &plan.pairings[&(gpu, peer)].claim {
            Ok(claim) if claim.access => {
                if try_ways(runner, flow, &Way::ALL, plan.timed) && claim.atomics == Some(true) {
                    try_atomics(runner, flow);
                }
            }
            // Without peer access, the driver stages a copy through host memory.
            Ok(_) => {
                let flow = Flow::between(gpu, peer, Mechanism::ThroughHost);
                try_ways(runner, flow, &[Way::CopyRead], plan.timed);
            }
            Err(unknown) => {
                let skip = runner.results.withdrawal_reason(flow).unwrap_or(unknown).clone();
                runner.results.skip(flow, skip);
            }
        }
    }
    runner.disconnect();
}

/// Times a copy through the host for each working PCIe pair. This is a baseline: peer access should
/// not be much slower.
pub(super) fn through_the_host(runner: &mut Runner<'_, '_>) {
    for (gpu, peer) in runner.plan.pairs() {
        let Pairing { class, nominal, .. } = runner.plan.pairings[&(gpu, peer)];
        let is_on_pcie = class != RouteClass::NvLink && nominal.is_some();
        if is_on_pcie && runner.results.passed(Flow::between(gpu, peer, Mechanism::InProcess)) {
            let flow = Flow::between(gpu, peer, Mechanism::ThroughHost);
            try_ways(runner, flow, &[Way::CopyRead], true);
        }
    }
}

/// Starts a per-GPU worker for each GPU that is open in the main worker and has a peer to test.
/// Workers for other GPUs are started when they are needed.
pub(super) fn start_ranks(runner: &mut Runner<'_, '_>) {
    let mut gpus = runner.plan.ids();
    gpus.retain(|&gpu| runner.workers.is_open(Role::Main, gpu) && runner.results.is_present(gpu));
    for gpu in runner.plan.gpus_with_access(&gpus) {
        runner.begin_opening(Role::Rank(gpu), &[gpu]);
    }
}

pub(super) fn across_processes(runner: &mut Runner<'_, '_>) {
    start_ranks(runner);
    for (gpu, peer) in runner.plan.pairs() {
        let (from, to) = (runner.name(gpu), runner.name(peer));
        runner.announce(&format!("{from} to {to}, across processes"));
        let within = Flow::between(gpu, peer, Mechanism::InProcess);
        if runner.plan.access(within).is_none() {
            continue;
        }
        for mechanism in Mechanism::ACROSS_PROCESSES {
            let flow = Flow::between(gpu, peer, mechanism);
            match why_not_across_processes(runner, within) {
                Some(skip) => runner.results.skip(flow, skip),
                None => _ = try_ways(runner, flow, &WAYS_ACROSS_PROCESSES, false),
            }
        }
    }
    runner.disconnect();
}

/// The reason to skip a pair's tests across processes, given its result within one process. Wrong
/// data or a refused call is no such reason, because the other mechanisms may work.
fn why_not_across_processes(runner: &Runner<'_, '_>, within: Flow) -> Option<Skip> {
    let trial = runner.results.get(within);
    if trial.is_some_and(has_hung_or_failed) {
        let detail = "the pair had already hung or failed in the test within one process";
        return Some(Skip::new(SkipReason::EarlierFailure, detail));
    }
    let never_ran = trial.filter(|trial| trial.ways.is_empty());
    never_ran
        .and_then(|trial| trial.skipped.as_ref())
        .or(runner.results.withdrawal_reason(within))
        .cloned()
}

fn has_hung_or_failed(trial: &Trial) -> bool {
    let step = trial.failed_step.as_ref();
    step.is_some_and(|step| matches!(step.failure, Failure::Hang { .. }))
        || trial.ways.values().any(|attempt| matches!(attempt.delivery, Delivery::Failed(_)))
}

/// Tests each kind of transfer in `ways`. Continues after wrong data, but stops at the first one
/// that does not complete. Returns whether the flow can be tested further.
pub(super) fn try_ways(runner: &mut Runner<'_, '_>, flow: Flow, ways: &[Way], timed: bool) -> bool {
    for &way in ways {
        let transfer = runner.transfer(flow, way);
        if !runner.attempt(
            &[transfer],
            Purpose::Alone,
            if timed { Pace::TIMED } else { Pace::ONCE },
        ) {
            return false;
        }
    }
    if let Some(pairing) = runner.plan.pairing(flow) {
        runner.hangs.note_completed(flow, pairing.class);
    }
    if timed && runner.results.passed(flow) && ways.contains(&Way::KernelRead) {
        measure_latency(runner, flow);
    }
    !runner.results.has_ended(flow)
}

fn try_atomics(runner: &mut Runner<'_, '_>, flow: Flow) {
    let write = runner.transfer(flow, Way::KernelWrite);
    let pattern = Pattern { bytes: ATOMIC_BYTES, ..write.pattern };
    runner.attempt(&[Transfer { way: None, pattern, ..write }], Purpose::Alone, Pace::ONCE);
}

fn measure_latency(runner: &mut Runner<'_, '_>, flow: Flow) {
    let read = runner.transfer(flow, Way::KernelRead);
    match transfer::chase(runner.workers, read) {
        Ok(chase) => {
            let trial = runner.results.trial(flow);
            match chase.tally.damage(chase.loads, read.pattern.seed) {
                Some(damage) => {
                    trial.latency_damage = Some(Damage { of_words: Some(chase.loads), ..damage });
                }
                None => trial.latency_ns = Some((chase.seconds * 1e9 / chase.loads as f64).round()),
            }
        }
        Err(stop) => {
            match stop.stage {
                Phase::Fill(_) => runner.record_stop(&read, Purpose::Again, &stop),
                _ => runner.record_failed_step(flow, Step::Latency, &stop.error),
            }
            runner.recover(&[flow]);
        }
    }
}
