//! Sets up and removes the access that each flow needs: peer access, or a mapping of another
//! process's memory.

use super::Runner;
use super::transfer::role;
use crate::probe::cuda::{Setup, Ticket};
use crate::probe::live::limits;
use crate::probe::live::plan::Flow;
use crate::probe::live::protocol::Request;
use crate::probe::live::workers::{Role, StepError};
use crate::snapshot::{BusId, Mechanism, Skip, SkipReason, Step};

impl Runner<'_, '_> {
    /// Connects these flows and disconnects all others, because over PCIe a GPU can have only eight
    /// peers. The error is a flow that cannot be run. The reason is recorded in that flow's
    /// results.
    pub(super) fn connect(&mut self, flows: &[Flow]) -> Result<(), Flow> {
        // A failure at any step can undo the earlier steps, so the state is checked again after
        // each one.
        loop {
            if self.generation != self.workers.generation() {
                self.generation = self.workers.generation();
                self.connected.clear();
            }
            if let Some(&flow) = flows.iter().find(|&&flow| !self.may_run(flow)) {
                return Err(flow);
            }
            let wanted = self.connections_for(flows);
            if let Some(&flow) = self.connected.iter().find(|flow| !wanted.contains(flow)) {
                self.disconnect_one(flow);
            } else if let Some(&flow) = flows.iter().find(|&&flow| !self.is_open(flow)) {
                self.open_ends(flow);
            } else if let Some(&flow) = wanted.iter().find(|flow| !self.connected.contains(flow)) {
                self.connect_one(flow);
            } else {
                return Ok(());
            }
        }
    }

    pub(super) fn disconnect(&mut self) {
        let _ = self.connect(&[]);
    }

    pub(super) fn open(&mut self, role: Role, gpu: BusId) -> Result<Option<u32>, StepError> {
        self.workers.open(role, gpu, &self.setup(role, gpu))
    }

    /// Starts opening GPUs in a worker, without waiting. An error is ignored here, because it
    /// occurs again when the GPUs are needed.
    pub(super) fn begin_opening(&mut self, role: Role, gpus: &[BusId]) {
        let gpus = gpus.iter().map(|&gpu| (gpu, self.setup(role, gpu))).collect();
        let _ = self.workers.begin_opening(role, gpus);
    }

    fn setup(&self, role: Role, gpu: BusId) -> Setup {
        let (plan, planned) = (self.plan, self.plan.gpu(gpu));
        let (bytes, host_buffers, timed) = match role {
            Role::Main => (plan.bytes, if plan.concurrent { 2 } else { 1 }, plan.timed),
            Role::Rank(_) | Role::Nccl(_) => (plan.untimed_bytes, 0, false),
        };
        Setup { bytes, host_buffers, timed, node: planned.node, cpus: planned.cpus.clone() }
    }

    /// Whether a flow may run. If not, the reason is recorded in its results.
    fn may_run(&mut self, flow: Flow) -> bool {
        if self.results.has_ended(flow) {
            return false;
        }
        let single_process = flow.gpus().find_map(|gpu| self.single_process.get(&gpu));
        let single_process = if flow.crosses_processes() { single_process } else { None };
        let skip = self
            .results
            .withdrawal_reason(flow)
            .or(single_process)
            .or(self.workers.ended())
            .cloned();
        let Some(skip) = skip.or_else(|| self.too_many_hangs(flow)) else { return true };
        self.results.skip(flow, skip);
        false
    }

    /// The connections that the flows need. Within one process, access is also enabled in the
    /// reverse direction if CUDA claims it. Only that guarantees that the copy engines use the
    /// direct route instead of going through the host.
    fn connections_for(&self, flows: &[Flow]) -> Vec<Flow> {
        let mut wanted = Vec::new();
        for &flow in flows.iter().filter(|&&flow| self.plan.access(flow).is_some()) {
            wanted.push(flow);
            if let Some(back) = flow.reversed()
                && !flow.crosses_processes()
                && self.plan.access(back).is_some()
                && !self.unconnectable.contains(&back)
            {
                wanted.push(back);
            }
        }
        wanted
    }

    fn is_open(&self, flow: Flow) -> bool {
        flow.gpus().all(|gpu| self.workers.is_open(role(flow, gpu), gpu))
    }

    fn open_ends(&mut self, flow: Flow) {
        if flow.crosses_processes() {
            flow.gpus().for_each(|gpu| self.begin_opening(Role::Rank(gpu), &[gpu]));
        }
        for gpu in flow.gpus() {
            let Err(error) = self.open(role(flow, gpu), gpu) else { continue };
            if flow.crosses_processes() {
                self.single_process.insert(gpu, why_no_second_process(self.name(gpu), &error));
            } else {
                self.withdraw_as_stuck(gpu, &error);
            }
            return;
        }
    }

    fn connect_one(&mut self, flow: Flow) {
        let Some(peer) = flow.peer() else { return };
        let result = if flow.crosses_processes() {
            self.map(flow.mechanism(), (Role::Rank(flow.gpu), flow.gpu), peer)
        } else {
            let enabled =
                self.workers.ask(Role::Main, &Request::EnablePeer { gpu: flow.gpu, peer });
            enabled.map_err(|error| (Step::EnablePeer, error))
        };
        match result {
            Ok(()) => _ = self.connected.insert(flow),
            Err((step, error)) => match self.reason_to_skip(flow, step, &error) {
                Some(skip) => self.results.skip(flow, skip),
                None => self.fail(flow, step, &error),
            },
        }
    }

    fn disconnect_one(&mut self, flow: Flow) {
        self.connected.remove(&flow);
        let (gpu, Some(peer)) = (flow.gpu, flow.peer()) else { return };
        let (step, request) = if flow.crosses_processes() {
            (Step::Unmap, Request::Unmap(gpu))
        } else {
            (Step::DisablePeer, Request::DisablePeer { gpu, peer })
        };
        match self.workers.ask(role(flow, gpu), &request) {
            Ok(()) => {}
            // The flow's transfers are finished, and killing the workers disconnects it.
            Err(error) if error.is_interruption() => self.workers.kill_all(),
            Err(error) => self.fail(flow, step, &error),
        }
    }

    fn fail(&mut self, flow: Flow, step: Step, error: &StepError) {
        self.unconnectable.insert(flow);
        self.record_failed_step(flow, step, error);
        if !error.is_refusal() {
            self.recover(&[flow]);
        }
    }

    /// Maps the buffer of the owner's worker into a GPU in another worker.
    fn map(
        &mut self,
        mechanism: Mechanism,
        (role, gpu): (Role, BusId),
        owner: BusId,
    ) -> Result<(), (Step, StepError)> {
        let offer = if mechanism == Mechanism::Ipc { Request::Share } else { Request::Export };
        let ticket: Ticket = self
            .workers
            .ask(Role::Rank(owner), &offer(owner))
            .map_err(|error| (Step::Share, error))?;
        if let Some(descriptor) = self.workers.detach(Role::Rank(owner)) {
            self.workers.attach(role, descriptor);
        }
        self.workers.ask(role, &Request::Map(gpu, ticket)).map_err(|error| (Step::Map, error))
    }

    /// Returns a reason to skip if a refused call is not this pair's fault, because the platform
    /// may lack the mechanism. Creating a handle involves no peer, so that failure is never the
    /// pair's. If mapping a handle fails, the same is tried between two processes on the owner's
    /// GPU, for comparison.
    fn reason_to_skip(&mut self, flow: Flow, step: Step, error: &StepError) -> Option<Skip> {
        let owner = flow.peer()?;
        if !flow.crosses_processes() || !error.is_refusal() || error.as_skip().is_some() {
            return None;
        }
        // If this process is at its limit, Linux drops a file descriptor that is sent to it.
        if limits::is_short_of_descriptors() {
            return Some(Skip::new(SkipReason::OutOfResources, limits::OUT_OF_DESCRIPTORS));
        }
        let lacking = Skip::new(SkipReason::Unavailable, error.to_string());
        if step == Step::Share {
            return Some(lacking);
        }
        let opened = self.open(Role::Main, owner);
        if opened.is_ok() && !self.workers.is_open(Role::Rank(owner), owner) {
            let detail = format!(
                "{error}; the GPU is in exclusive compute mode, so topo cannot check whether the \
                 pair or the platform is the cause"
            );
            return Some(Skip::new(SkipReason::ExclusiveMode, detail));
        }
        let on_one_gpu = opened.and_then(|_| {
            self.map(flow.mechanism(), (Role::Main, owner), owner).map_err(|(_, error)| error)?;
            self.workers.ask::<()>(Role::Main, &Request::Unmap(owner))
        });
        let error = on_one_gpu.err()?;
        if !error.is_refusal() {
            self.workers.kill_all();
        }
        error.as_skip().or(error.is_refusal().then_some(lacking))
    }
}

fn why_no_second_process(name: &str, error: &StepError) -> Skip {
    let detail = format!("a second test process could not use {name}: {error}");
    error.as_skip().unwrap_or(Skip::new(SkipReason::Unusable, detail))
}
