//! Keeps a child process going: a fresh one after each failure, until too many steps have hung.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::child::Child;
use super::eligibility;
use super::protocol::{Halt, Request};
use crate::probe::Probe;
use crate::probe::cuda::Setup;
use crate::snapshot::{BusId, Failure, Skip, SkipReason};

/// After this many hangs the rest goes untested, so that a run ends even if everything hangs.
const MOST_HANGS: u32 = 12;

/// Why a step gave no result.
pub(super) enum Setback {
    Failed(Failure),
    Skipped(Skip),
}

pub(super) struct Session<'a> {
    pub(super) probe: &'a Probe,
    child: Option<Child>,
    /// The GPUs that the current child has opened.
    open: BTreeSet<BusId>,
    hangs: u32,
    /// Why nothing more will be tried.
    ended: Option<Skip>,
    seed: u32,
}

impl<'a> Session<'a> {
    pub(super) fn new(probe: &'a Probe, child: Option<Child>) -> Self {
        // What an earlier run left in memory must not match this run's patterns.
        let seed = RandomState::new().hash_one(()) as u32;
        Self { probe, child, open: BTreeSet::new(), hangs: 0, ended: None, seed }
    }

    pub(super) fn into_child(self) -> Option<Child> {
        self.child
    }

    pub(super) fn fresh_seed(&mut self) -> u32 {
        self.seed = self.seed.wrapping_add(0x6d2b_79f5);
        self.seed
    }

    pub(super) fn is_open(&self, gpu: BusId) -> bool {
        self.open.contains(&gpu)
    }

    /// Opens a GPU, and gives the NUMA node of its host buffer.
    pub(super) fn open(&mut self, gpu: BusId, setup: Setup) -> Result<Option<u32>, Setback> {
        // Making a context, pinning memory and compiling the PTX are slow on a loaded machine.
        let extra = 2 * self.probe.deadline + allowance(setup.bytes);
        let node = self.ask(&Request::Open(gpu, setup), extra)?;
        self.open.insert(gpu);
        Ok(node)
    }

    /// Runs a step, which may take `extra` beyond the usual deadline.
    pub(super) fn ask<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        extra: Duration,
    ) -> Result<T, Setback> {
        let probe = self.probe;
        let mut child = self.take_child().map_err(Setback::Skipped)?;
        let result = child.ask(request, probe.deadline + extra, &probe.observer);
        let result = result.map_err(|halt| self.setback(halt));
        // CUDA's errors can stick to a process, so only a GPU that declined to open spares it.
        let declined = matches!((&result, request), (Err(Setback::Skipped(_)), Request::Open(..)));
        if result.is_ok() || declined && self.ended.is_none() {
            self.child = Some(child);
        } else {
            self.open.clear();
        }
        result
    }

    fn take_child(&mut self) -> Result<Child, Skip> {
        if let Some(skip) = &self.ended {
            return Err(skip.clone());
        }
        let fresh = || Child::spawn()?.ready(self.probe);
        self.child.take().map_or_else(fresh, Ok).map_err(|halt| match halt {
            Halt::Interrupted => self.end(SkipReason::Interrupted, "interrupted".into()),
            Halt::Failed(failure) => {
                self.end(SkipReason::Wedged, format!("CUDA did not start again: {failure}"))
            }
        })
    }

    fn setback(&mut self, halt: Halt) -> Setback {
        let Halt::Failed(failure) = halt else {
            return Setback::Skipped(self.end(SkipReason::Interrupted, "interrupted".into()));
        };
        self.hangs += u32::from(matches!(failure, Failure::Hang { .. }));
        if self.hangs == MOST_HANGS {
            self.end(
                SkipReason::TooManyHangs,
                format!("the test gave up after {MOST_HANGS} hangs"),
            );
        }
        eligibility::excuse(&failure).map_or(Setback::Failed(failure), Setback::Skipped)
    }

    fn end(&mut self, reason: SkipReason, detail: String) -> Skip {
        self.ended.insert(Skip::new(reason, detail)).clone()
    }
}

/// The time that moving this much may take over the slowest link there is, PCIe Gen1 x1.
pub(super) fn allowance(bytes: usize) -> Duration {
    Duration::from_secs_f64(bytes as f64 / 200e6)
}
