//! The live test: moves data between each pair of GPUs, and checks every word.
//!
//! This process never loads CUDA. It makes a `plan`, and to `run` that it asks its `workers`
//! for one small step after another. It keeps each step's deadline, so a hang or a crash
//! is charged to that step and nothing else is lost.

mod input;
mod limits;
mod nccl;
mod options;
mod plan;
mod protocol;
mod run;
mod survey;
mod wire;
mod worker;
mod workers;

pub(crate) use nccl::cluster;
pub use options::LiveTest;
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
    // CUDA is slow to start, so it does that while the rest is read.
    let mut workers = probe.drivers.then(|| Workers::new(probe, test));
    workers.iter_mut().for_each(|workers| workers.start_early(Role::Main));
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
            let results = nccl::test(probe, &mut workers, &Topology::of_any(&snapshot), test);
            if let Some(live) = snapshot.live.known_mut() {
                live.nccl = results;
            }
        }
    }
    workers.close();
    Ok(snapshot)
}
