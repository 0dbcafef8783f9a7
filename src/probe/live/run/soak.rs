//! The soak test: keeps all GPUs transferring for a set time. Each transfer has a new pattern, and
//! is checked.

use std::time::Duration;

use itertools::Itertools;

use super::pairs::WAYS_ACROSS_PROCESSES;
use super::results::Purpose;
use super::transfer::{Pace, Transfer};
use super::{Runner, signals};
use crate::probe::Progress;
use crate::probe::live::plan::{self, Flow};
use crate::snapshot::{Attempt, Mechanism, SoakTime, Way};

/// How many times a round repeats its transfers before the next round connects other pairs.
const REPEATS: usize = 4;

/// Goes through the rounds until the time is up, and through all of them at least once.
pub(super) fn run(runner: &mut Runner<'_, '_>, duration: Duration) -> SoakTime {
    runner.results.soaking = true;
    let (start, rounds) = (runner.workers.now(), rounds(runner));
    let mut elapsed = Duration::ZERO;
    let mut is_whole = false;
    for (number, flows) in rounds.iter().cycle().enumerate() {
        let is_first_pass = number < rounds.len();
        is_whole = !is_first_pass && elapsed >= duration;
        let has_work = rounds.iter().flatten().any(|&flow| can_go_on(runner, flow));
        if is_whole || !has_work || runner.workers.ended().is_some() {
            break;
        }
        for _ in 0..if is_first_pass { 1 } else { REPEATS } {
            round(runner, flows);
            elapsed = runner.workers.now() - start;
            let (transfers, failures) =
                (runner.results.soak_transfers, runner.results.soak_failures);
            runner.workers.notify(Progress::Soaking { elapsed, duration, transfers, failures });
        }
    }
    SoakTime {
        asked_seconds: duration.as_secs_f64(),
        seconds: (elapsed.as_secs_f64() * 1e3).round() / 1e3,
        finished: is_whole,
    }
}

/// The flows of each round, which run at the same time. In one round, each GPU accesses one buffer,
/// and one of its own buffers is accessed.
fn rounds(runner: &Runner<'_, '_>) -> Vec<Vec<Flow>> {
    let mut gpus = runner.plan.ids();
    gpus.retain(|&gpu| runner.results.is_present(gpu));
    let mut rounds: Vec<Vec<Flow>> =
        [Flow::own, Flow::host].map(|flow| gpus.iter().copied().map(flow).collect()).into();
    let mechanisms = Mechanism::DIRECT.into_iter().chain([Mechanism::ThroughHost]);
    for (distance, mechanism) in (1..gpus.len()).cartesian_product(mechanisms) {
        let pairs = plan::rotation(&gpus, distance).into_iter();
        rounds.push(pairs.map(|(gpu, peer)| Flow::between(gpu, peer, mechanism)).collect());
    }
    rounds
}

fn round(runner: &mut Runner<'_, '_>, flows: &[Flow]) {
    for way in Way::ALL {
        let mut transfers: Vec<Transfer> = Vec::new();
        for &flow in flows {
            if ways_of(flow).contains(&way) && can_go_on(runner, flow) {
                transfers.push(runner.transfer(flow, way));
            }
        }
        runner.attempt(&transfers, Purpose::Soak, Pace::ONCE);
    }
    // Skip signalling where plain transfers fail: the flag may never arrive, and each wait for it
    // is long.
    let is_healthy = |&flow: &Flow| {
        flow.crosses_processes()
            && can_go_on(runner, flow)
            && runner
                .results
                .get(flow)
                .is_some_and(|trial| trial.ways.values().all(Attempt::passed))
    };
    let healthy = flows.iter().copied().filter(is_healthy).collect();
    signals::round(runner, healthy);
}

fn ways_of(flow: Flow) -> &'static [Way] {
    if flow.crosses_processes() {
        &WAYS_ACROSS_PROCESSES
    } else if flow.mechanism() == Mechanism::ThroughHost {
        &[Way::CopyRead]
    } else {
        &Way::ALL
    }
}

/// Whether a flow can still run. One that gave wrong data continues, so that its failures are
/// counted.
fn can_go_on(runner: &Runner<'_, '_>, flow: Flow) -> bool {
    let results = &runner.results;
    results.get(flow).is_some()
        && !results.has_ended(flow)
        && results.withdrawal_reason(flow).is_none()
}
