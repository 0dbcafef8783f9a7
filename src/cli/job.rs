//! What `topo pick` and `topo nccl` both need to plan a job.

use std::env;
use std::path::Path;

use super::source::{self, Input, Source};
use super::status::{CliError, Result};
use crate::answers::pick::Visibility;
use crate::import;
use crate::probe::{LiveTest, Scope};
use crate::snapshot::Snapshot;
use crate::topology::{Device, Topology};

pub(super) fn visibility() -> Visibility {
    Visibility {
        devices: env::var_os("CUDA_VISIBLE_DEVICES").map(|list| list.to_string_lossy().into()),
        by_bus: env::var("CUDA_DEVICE_ORDER").is_ok_and(|order| order == "PCI_BUS_ID"),
    }
}

/// Reads the machine. CUDA is slow to start, so it is queried only if `needs_cuda` says so.
pub(super) fn snapshot(
    source: &Source,
    scope: &Scope,
    needs_cuda: impl FnOnce(&Topology<'_>) -> bool,
) -> Result<Snapshot> {
    let snapshot = source.snapshot(scope)?;
    if let Input::Machine { probe, drivers: true, .. } = &source.input
        && needs_cuda(&Topology::new(&snapshot)?)
    {
        return Ok(probe.test_within(&LiveTest::new().claims_only(true), scope)?);
    }
    Ok(snapshot)
}

/// Reads a saved check of this machine.
pub(super) fn saved_check(path: &Path, machine: &Topology<'_>) -> Result<Snapshot> {
    let saved: Snapshot = source::load(path)?;
    let refuse = |why: &str| Err(CliError::usage(format!("{} {why}", import::title(path))));
    if saved.results.is_empty() {
        return refuse("contains no test results; create the file with `topo check --save FILE`");
    }
    let same =
        |a: &Device, b: &Device| a.id == b.id && a.uuid().zip(b.uuid()).is_none_or(|(a, b)| a == b);
    if !Topology::new(&saved)?.gpus().iter().any(|a| machine.gpus().iter().any(|b| same(a, b))) {
        return refuse("contains results for other GPUs, and none for the GPUs of this machine");
    }
    Ok(saved)
}
