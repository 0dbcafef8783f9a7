//! What `topo pick` and `topo nccl` both need to plan a job.

use std::env;
use std::path::Path;

use super::input;
use super::source::{Place, Source};
use super::status::{CliError, Result};
use crate::answers::check;
use crate::answers::nccl::Results;
use crate::answers::pick::Visibility;
use crate::probe::{LiveTest, Scope};
use crate::snapshot::Snapshot;
use crate::topology::{Device, Topology};

pub(super) fn visibility() -> Visibility {
    Visibility {
        devices: env::var_os("CUDA_VISIBLE_DEVICES").map(|list| list.to_string_lossy().into()),
        by_bus: env::var("CUDA_DEVICE_ORDER").is_ok_and(|order| order == "PCI_BUS_ID"),
    }
}

/// The machine. CUDA is slow to start, so it is asked only where nothing else can tell.
pub(super) fn snapshot(
    source: &Source,
    scope: &Scope,
    needs_cuda: impl FnOnce(&Topology<'_>) -> bool,
) -> Result<Snapshot> {
    let snapshot = source.snapshot(scope)?;
    if let Place::Machine { probe, drivers: true, .. } = &source.place
        && needs_cuda(&Topology::new(&snapshot)?)
    {
        return Ok(probe.test_within(&LiveTest::new().claims_only(true), scope)?);
    }
    Ok(snapshot)
}

/// What is known of the machine's health: from a saved check, or else from the source itself.
pub(super) fn results(checked: Option<&Path>, machine: &Topology<'_>) -> Result<Results> {
    let Some(path) = checked else { return Ok(check::results(machine)) };
    let saved: Snapshot = input::snapshot(&[path.into()])?;
    let refuse = |why: &str| Err(CliError::usage(format!("{} {why}", input::title(path))));
    if saved.live.known().is_none() {
        return refuse("holds no results; make it with `topo check --save`");
    }
    let topology = Topology::new(&saved)?;
    topology.ensure_pairs_fit()?;
    let same =
        |a: &Device, b: &Device| a.id == b.id && a.uuid().zip(b.uuid()).is_none_or(|(a, b)| a == b);
    if !topology.gpus().iter().any(|a| machine.gpus().iter().any(|b| same(a, b))) {
        return refuse("is a check of other GPUs than this machine's");
    }
    let mut results = check::results(&topology);
    // A GPU may have been lost since.
    results.unusable.extend(check::results(machine).unusable);
    Ok(results)
}
