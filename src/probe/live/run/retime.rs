//! Repeats each measurement that is below its threshold, and keeps the better result. Another
//! process can disturb one measurement, and the route must not be blamed for that.

use itertools::Itertools;

use super::Runner;
use super::results::Purpose;
use super::transfer::Pace;
use crate::probe::live::plan::{Flow, RouteClass};
use crate::snapshot::{Mechanism, Way};
use crate::topology::Floors;

pub(super) fn slow_flows(runner: &mut Runner<'_, '_>) {
    let plan = runner.plan;
    let hosts = plan.gpus.iter().map(|gpu| (Flow::host(gpu.id), gpu.nominal));
    retime(runner, Floors::PCIE, &hosts.collect_vec());
    for class in plan.pairings.values().map(|pairing| pairing.class).sorted().dedup() {
        let pairings = plan.pairings.iter().filter(|(_, pairing)| pairing.class == class);
        let is_nvlink = class == RouteClass::NvLink;
        let (mut direct, mut staged) = (Vec::new(), Vec::new());
        for (&(gpu, peer), pairing) in pairings {
            direct.push((Flow::between(gpu, peer, Mechanism::InProcess), pairing.nominal));
            staged.push((Flow::between(gpu, peer, Mechanism::ThroughHost), None));
        }
        retime(runner, if is_nvlink { Floors::NVLINK } else { Floors::PCIE }, &direct);
        retime(runner, Floors::PCIE, &staged);
    }
}

/// Takes flows of one class, each with its theoretical bandwidth. The fastest flow is the reference
/// for the others.
fn retime(runner: &mut Runner<'_, '_>, floors: Floors, flows: &[(Flow, Option<f64>)]) {
    let rate = |flow: Flow, reading: bool| {
        runner.results.get(flow).filter(|trial| trial.passed())?.best_gb_per_s(reading)
    };
    let mut slow = Vec::new();
    for reading in [true, false] {
        let fastest = flows.iter().filter_map(|&(flow, _)| rate(flow, reading)).fold(0.0, f64::max);
        for &(flow, nominal) in flows {
            let staged =
                flow.peer().map(|peer| Flow::between(flow.gpu, peer, Mechanism::ThroughHost));
            let through_host = staged.and_then(|staged| rate(staged, true));
            let floor = (floors.of_similar_routes * fastest)
                .max(floors.of_nominal * nominal.unwrap_or(0.0))
                .max(Floors::OF_COPY_THROUGH_HOST * through_host.unwrap_or(0.0));
            if rate(flow, reading).is_some_and(|rate| rate < floor) {
                let ways = runner.results.get(flow).into_iter().flat_map(|trial| trial.ways.keys());
                slow.extend(
                    ways.filter(|way| way.is_read() == reading).map(|&way: &Way| (flow, way)),
                );
            }
        }
    }
    for (flow, way) in slow {
        let transfer = runner.transfer(flow, way);
        runner.attempt(&[transfer], Purpose::Retimed, Pace::TIMED);
    }
}
