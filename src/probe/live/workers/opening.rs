//! Opens GPUs in workers: many at once, and after a failure one at a time, to find the GPU that
//! fails.

use std::mem;

use super::exchange::allowance;
use super::{Role, StepError, Workers};
use crate::probe::cuda::Setup;
use crate::probe::live::protocol::{Opened, Request};
use crate::snapshot::{BusId, Skip, SkipReason};

impl Workers<'_> {
    /// Starts opening GPUs in a worker, without waiting. [`Workers::open`] waits for each one.
    pub(in crate::probe::live) fn begin_opening(
        &mut self,
        role: Role,
        mut gpus: Vec<(BusId, Setup)>,
    ) -> Result<(), StepError> {
        let handle = self.get_or_start(role)?;
        gpus.retain(|(gpu, _)| !handle.open.contains_key(gpu));
        if handle.opening.is_empty() && !gpus.is_empty() {
            handle.opening = gpus.clone();
            self.send(role, &Request::Open(gpus));
            self.flush();
        }
        Ok(())
    }

    pub(in crate::probe::live) fn is_open(&self, role: Role, gpu: BusId) -> bool {
        self.handles.get(&role).is_some_and(|handle| handle.open.contains_key(&gpu))
    }

    fn is_held(&self, gpu: BusId) -> bool {
        self.handles.keys().any(|&role| self.is_open(role, gpu))
    }

    /// Opens a GPU, and returns the NUMA node of its host memory. An error always belongs to this
    /// GPU, and any workers that it may have affected have been killed.
    pub(in crate::probe::live) fn open(
        &mut self,
        role: Role,
        gpu: BusId,
        setup: &Setup,
    ) -> Result<Option<u32>, StepError> {
        loop {
            if let Some(&node) = self.get_or_start(role)?.open.get(&gpu) {
                return Ok(node);
            }
            self.begin_opening(role, vec![(gpu, setup.clone())])?;
            let is_alone =
                matches!(self.get_or_start(role)?.opening[..], [(only, _)] if only == gpu);
            match self.finish_opening(role) {
                // In exclusive compute mode, our other worker that has the GPU open must exit
                // first.
                Err(error) if error.is_exclusive_mode() && self.is_held(gpu) => self.kill_all(),
                Err(error) if is_alone => return Err(error),
                // One GPU can block all that were opened with it, so the next attempt opens only
                // this one.
                _ => {}
            }
        }
    }

    /// Waits for the GPUs that a worker is opening, and returns the most serious error among them.
    pub(in crate::probe::live) fn finish_opening(&mut self, role: Role) -> Result<(), StepError> {
        self.ensure_started(role)?;
        let count = self.handles.values().map(|handle| handle.opening.len()).sum();
        let bytes = mem::take(&mut self.get_or_start(role)?.opening)
            .iter()
            .map(|(_, setup)| setup.bytes)
            .sum();
        let result = self.receive_opened(role, count, bytes);
        if result.as_ref().is_err_and(|error| !error.is_refusal()) {
            self.kill_all();
        }
        result
    }

    /// Waits until the worker has started CUDA. If CUDA hangs, or fails in the main worker, the
    /// whole test stops, because every later step would wait for the same failure.
    pub(in crate::probe::live) fn ensure_started(&mut self, role: Role) -> Result<(), StepError> {
        if !self.get_or_start(role)?.starting {
            return Ok(());
        }
        let Err(error) = self.await_start(role) else { return Ok(()) };
        self.kill_all();
        if error.is_interruption() || role != Role::Main && !matches!(error, StepError::Hang(_)) {
            return Err(error);
        }
        let skip = Skip::new(
            SkipReason::DidNotRecover,
            format!("CUDA did not start in a new test process: {error}"),
        );
        Err(StepError::Skipped(self.ended.insert(skip).clone()))
    }

    fn receive_opened(&mut self, role: Role, count: usize, bytes: usize) -> Result<(), StepError> {
        // Making a context, pinning memory and compiling the PTX are slow on a loaded machine.
        // The driver does much of that for one GPU at a time.
        let deadline = self.deadline().mul_f64(2.5 + 0.5 * count as f64) + allowance(bytes);
        let replies: Vec<Opened> = self.receive_within(role, deadline, false)?;
        let handle = self.get_or_start(role)?;
        let mut errors = Vec::new();
        for Opened { gpu, host_node } in replies {
            match host_node {
                Ok(node) => _ = handle.open.insert(gpu, node),
                Err(error) => errors.push(StepError::Call(error)),
            }
        }
        errors.into_iter().min_by_key(StepError::is_refusal).map_or(Ok(()), Err)
    }
}
