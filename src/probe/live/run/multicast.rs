//! Tests multicast, which NCCL uses on NVSwitch. Multicast still needs the fabric manager long
//! after peer access was set up, so it is the only test that fails when the fabric manager has
//! died.

use super::Runner;
use crate::probe::live::limits;
use crate::probe::live::plan::{Flow, RouteClass};
use crate::probe::live::protocol::Request;
use crate::probe::live::workers::{Role, StepError};
use crate::snapshot::{BusId, Ending, Mechanism, Multicast, Skip, SkipReason};

pub(super) fn run(runner: &mut Runner<'_, '_>) -> Option<Multicast> {
    let mut gpus = linked(runner);
    let ending = match bind(runner, &mut gpus) {
        Ok(()) => Ending::Passed,
        Err(error) => {
            runner.workers.kill_all();
            error.ending()
        }
    };
    (gpus.len() > 1).then(|| Multicast { gpus: gpus.into_iter().map(Into::into).collect(), ending })
}

/// The first group of GPUs in which every pair passed the exported-memory test over NVLink.
fn linked(runner: &Runner<'_, '_>) -> Vec<BusId> {
    let works = |from: BusId, to: BusId| {
        let flow = Flow::between(from, to, Mechanism::Export);
        let is_nvlink =
            runner.plan.pairing(flow).is_some_and(|pair| pair.class == RouteClass::NvLink);
        is_nvlink && runner.results.passed(flow) && runner.results.withdrawal_reason(flow).is_none()
    };
    let (all, mut gpus) = (runner.plan.ids(), Vec::new());
    for &gpu in all.iter().filter(|&&gpu| all.iter().any(|&peer| works(gpu, peer))) {
        if gpus.iter().all(|&peer| works(gpu, peer) && works(peer, gpu)) {
            gpus.push(gpu);
        }
    }
    gpus
}

/// Creates a multicast object and binds memory to it. Removes from `gpus` those that do not claim
/// multicast support.
fn bind(runner: &mut Runner<'_, '_>, gpus: &mut Vec<BusId>) -> Result<(), StepError> {
    // In exclusive compute mode, opening one GPU can kill the workers of the others.
    while let Some(&gpu) = gpus.iter().find(|&&gpu| !runner.workers.is_open(Role::Rank(gpu), gpu)) {
        runner.open(Role::Rank(gpu), gpu)?;
    }
    let workers = &mut *runner.workers;
    for gpu in gpus.clone() {
        if !workers.ask::<bool>(Role::Rank(gpu), &Request::ClaimsMulticast(gpu))? {
            gpus.retain(|&other| other != gpu);
        }
    }
    let [first, _, ..] = gpus[..] else { return Ok(()) };
    workers.ask::<()>(Role::Rank(first), &Request::CreateMulticast(first, gpus.len() as u32))?;
    let object = workers.detach(Role::Rank(first));
    for &gpu in gpus.iter() {
        if gpu != first {
            let short = || {
                StepError::Skipped(Skip::new(
                    SkipReason::OutOfResources,
                    limits::OUT_OF_DESCRIPTORS,
                ))
            };
            let copy =
                object.as_ref().and_then(|object| object.try_clone().ok()).ok_or_else(short)?;
            workers.attach(Role::Rank(gpu), copy);
        }
        workers.ask::<()>(Role::Rank(gpu), &Request::JoinMulticast(gpu))?;
    }
    gpus.iter().for_each(|&gpu| workers.send(Role::Rank(gpu), &Request::BindMulticast(gpu)));
    gpus.iter().try_for_each(|&gpu| workers.receive(Role::Rank(gpu), 0))
}
