//! Times again whatever seems slow, and keeps the better figure. Another process can disturb one
//! measurement, and that must not accuse the route.

use super::Runner;
use super::results::Setting;
use super::transfer::Pace;
use crate::probe::live::plan::Flow;
use crate::snapshot::{Mechanism, Way};

/// Both lie above every floor of `slow-pair`.
const OF_NOMINAL: f64 = 0.7;
const OF_THE_FASTEST: f64 = 0.9;

pub(super) fn slow_flows(runner: &mut Runner<'_, '_>) {
    let plan = runner.plan;
    let hosts = plan.gpus.iter().map(|gpu| (Flow::host(gpu.id), gpu.nominal));
    retime(runner, hosts.collect());
    for mechanism in [Mechanism::InProcess, Mechanism::ThroughHost] {
        let pairs = plan
            .pairings
            .iter()
            .map(|(&(gpu, peer), pairing)| (Flow::between(gpu, peer, mechanism), pairing.nominal));
        retime(runner, pairs.collect());
    }
}

/// Takes flows of one kind, each with its nominal rate.
fn retime(runner: &mut Runner<'_, '_>, flows: Vec<(Flow, Option<f64>)>) {
    for way in Way::ALL {
        let rate = |flow: Flow| {
            let trial = runner.results.get(flow).filter(|trial| trial.passed())?;
            trial.ways.get(&way)?.gb_per_s
        };
        let fastest = flows.iter().filter_map(|&(flow, _)| rate(flow)).fold(0.0, f64::max);
        let mut slow = flows.clone();
        slow.retain(|&(flow, nominal)| {
            let floor = f64::max(OF_THE_FASTEST * fastest, OF_NOMINAL * nominal.unwrap_or(0.0));
            rate(flow).is_some_and(|rate| rate < floor)
        });
        for (flow, _) in slow {
            let transfer = runner.transfer(flow, way);
            runner.attempt(&[transfer], Setting::Retimed, Pace::TIMED);
        }
    }
}
