//! The self-test of each GPU: transfers within its own memory, and to and from host memory. Wrong
//! data here is not the fault of a link between GPUs.

use std::collections::BTreeMap;
use std::time::Duration;

use super::results::Purpose;
use super::transfer::Pace;
use super::{Runner, pairs};
use crate::probe::live::plan::{Flow, PlannedGpu};
use crate::probe::live::workers::{Role, StepError};
use crate::probe::sysfs::Sysfs;
use crate::snapshot::{BusId, Link, Skip, SkipReason, Step, Way};

/// How long to keep a slow link busy, to see whether it was only saving power while idle.
const WAKE_UP: Duration = Duration::from_millis(300);

/// Opens all GPUs at once. A GPU that fails is opened again by its self-test, which records the
/// error.
pub(super) fn open_all(runner: &mut Runner<'_, '_>) {
    let eligible = runner.plan.gpus.iter().filter(|planned| planned.reason_to_skip.is_none());
    let eligible: Vec<BusId> = eligible.map(|planned| planned.id).collect();
    if eligible.len() < 2 {
        return;
    }
    runner.describe("opening the GPUs");
    runner.begin_opening(Role::Main, &eligible);
    // Meanwhile the per-GPU workers can start CUDA, which creates no context.
    for gpu in runner.plan.gpus_with_access(&eligible) {
        runner.workers.start_early(Role::Rank(gpu));
    }
    let _ = runner.workers.finish_opening(Role::Main);
}

/// Runs every GPU's self-test. Returns the speed and width of each PCIe link under load.
pub(super) fn all(runner: &mut Runner<'_, '_>, sysfs: &Sysfs) -> BTreeMap<BusId, Link> {
    let mut loaded = BTreeMap::new();
    for planned in &runner.plan.gpus {
        runner.announce(&format!("self-test of {}", planned.name));
        match &planned.reason_to_skip {
            Some(skip) => runner.results.skip(Flow::own(planned.id), skip.clone()),
            None => self_test(runner, planned.id),
        }
        if runner.results.passed_self_test(planned.id) {
            loaded.extend(sample_links(runner, planned, sysfs));
        }
        runner.results.withdraw_unless_self_test_passed(planned.id);
    }
    loaded
}

fn self_test(runner: &mut Runner<'_, '_>, gpu: BusId) {
    let own = Flow::own(gpu);
    match runner.open(Role::Main, gpu) {
        Ok(node) => runner.results.live.host_nodes.extend(node.map(|node| (gpu.into(), node))),
        // A GPU that cannot be used has not been shown to be faulty.
        Err(error @ StepError::Call(_)) if error.as_skip().is_none() => {
            return runner.results.skip(own, Skip::new(SkipReason::Unusable, error.to_string()));
        }
        Err(error) => return runner.results.record_step_error(own, Step::Open, &error),
    }
    if pairs::try_ways(runner, own, &Way::ALL, false) {
        pairs::try_ways(runner, Flow::host(gpu), &Way::ALL, runner.plan.timed);
    }
}

/// Reads the PCIe links above a GPU while it copies from the host, until they reach full speed or
/// `WAKE_UP` has passed. These copies are checked like any other.
fn sample_links(
    runner: &mut Runner<'_, '_>,
    gpu: &PlannedGpu,
    sysfs: &Sysfs,
) -> Vec<(BusId, Link)> {
    /// Enough to keep the link busy while sysfs is read: 4 ms on the fastest link, with the default
    /// buffer.
    const BURST_BYTES: usize = 256 << 20;
    const MOST_COPIES: usize = 64;

    let within_reach = |of: fn(&Link) -> u32| gpu.link_ends.iter().map(|(_, max)| of(max)).min();
    let (Some(generation), Some(width)) =
        (within_reach(|link| link.generation.into()), within_reach(|link| link.width.into()))
    else {
        return Vec::new();
    };
    let is_awake =
        |link: &Link| u32::from(link.generation) >= generation && u32::from(link.width) >= width;
    let (start, flow) = (runner.workers.now(), Flow::host(gpu.id));
    let (mut pace, mut sample) = (Pace::ONCE, Vec::new());
    loop {
        let transfer = runner.transfer(flow, Way::CopyRead);
        runner.attempt_with(&[transfer], Purpose::Again, pace, || {
            let ends = gpu.link_ends.iter();
            sample = ends.filter_map(|&(id, _)| Some((id, sysfs.current_link(id)?))).collect();
        });
        if !runner.results.passed(flow) {
            return Vec::new();
        }
        if sample.iter().all(|(_, link)| is_awake(link)) || runner.workers.now() - start > WAKE_UP {
            return sample;
        }
        pace.copies = (BURST_BYTES / runner.plan.bytes).clamp(1, MOST_COPIES);
    }
}
