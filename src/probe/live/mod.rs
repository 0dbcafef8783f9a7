//! The live test: moves data between each pair of GPUs, and checks every word.
//!
//! This process never loads CUDA. It builds a `plan`, and `run` carries it out by asking the
//! `workers` (child processes) for one small step at a time. Each step has a timeout, so a hang or
//! a crash is attributed to that step and no other result is lost.

mod input;
mod limits;
pub(crate) mod nccl;
mod options;
mod plan;
mod protocol;
mod run;
mod survey;
mod wire;
mod worker;
mod workers;

pub use options::LiveTest;
use std::thread;
pub use worker::serve_live_test;
use workers::{Role, Workers};

use super::sysfs::Sysfs;
use super::{Probe, Scope};
use crate::Error;
use crate::snapshot::Snapshot;
use crate::topology::Topology;

pub(super) fn run(probe: &Probe, test: &LiveTest, scope: &Scope) -> Result<Snapshot, Error> {
    if probe.drivers && !worker::is_served() {
        return Err(Error::NotServing);
    }
    // CUDA is slow to start, so it starts while the machine is being read. The search for NCCL runs
    // at the same time.
    let mut workers = probe.drivers.then(|| Workers::new(probe, test));
    workers.iter_mut().for_each(|workers| workers.start_early(Role::Main));
    let (wants_library, deadline) = (test.runs_nccl() && probe.drivers, probe.init_deadline);
    let find = move || nccl::library::find(deadline);
    let finder =
        (wants_library && test.nccl_library.is_none()).then(|| thread::Builder::new().spawn(find));
    let mut snapshot = probe.read(scope)?;
    let topology = Topology::of_any(&snapshot);
    let (selected, has_gpus) = (topology.selection(&test.gpus)?, !topology.gpus().is_empty());
    snapshot.selected = selected;
    let (Some(mut workers), true) = (workers, has_gpus) else { return Ok(snapshot) };

    snapshot.cuda = survey::ask(&mut workers);
    if let Some(uuids) = input::hidden_by_mig(&Topology::of_any(&snapshot)) {
        workers.restart_with(uuids);
        snapshot.cuda = survey::ask(&mut workers);
    }
    if snapshot.selected.is_none() {
        snapshot.selected = input::selected_by_cuda(&Topology::of_any(&snapshot));
    }
    if !test.claims_only {
        let plan = input::plan(&Topology::of_any(&snapshot), test);
        run::all(&plan, &mut workers, &Sysfs::open(&probe.root)?, &mut snapshot);
        if test.nccl {
            let found = || finder.and_then(|thread| thread.ok()?.join().ok()).unwrap_or_else(find);
            let path = test.nccl_library.clone().map_or_else(found, Ok);
            let library = nccl::identify(&mut workers, path, deadline);
            if let Some(live) = snapshot.live.known_mut() {
                live.nccl = library;
            }
        }
    }
    workers.close();
    Ok(snapshot)
}
