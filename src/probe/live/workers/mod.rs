//! Starts and stops the worker processes, each of which is identified by its role.

mod error;
mod exchange;
mod group;
mod opening;
mod process;

use std::collections::BTreeMap;
use std::env;
use std::time::{Duration, Instant};

pub(super) use error::StepError;
use exchange::Clock;
pub(super) use group::Wait;
use process::{EXIT_WAIT, Process};

use super::protocol::Request;
use super::{LiveTest, limits};
use crate::probe::cuda::Setup;
use crate::probe::{Probe, Progress};
use crate::snapshot::{BusId, NcclSetting, Skip, SkipReason};

const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

/// What a worker is for. It also identifies the worker.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// Opens every GPU, for all tests within one process.
    Main,
    /// Opens only this GPU, as each process of a job does.
    Rank(BusId),
    /// The NCCL rank with this number.
    Nccl(usize),
}

struct Handle {
    process: Process,
    /// Whether its reply to `Start` is still to be read.
    starting: bool,
    /// The GPUs of an `Open` whose reply is still to be read.
    opening: Vec<(BusId, Setup)>,
    /// Its GPUs, with the NUMA node of each one's host memory.
    open: BTreeMap<BusId, Option<u32>>,
}

/// Dropping it kills the workers.
pub(super) struct Workers<'a> {
    probe: &'a Probe,
    /// Whether the main worker must be able to move data in both directions at once.
    overlaps: bool,
    /// Their `CUDA_VISIBLE_DEVICES`.
    pub(super) visible_devices: Option<String>,
    /// The additional environment variables of each NCCL rank.
    pub(super) nccl_variables: Vec<NcclSetting>,
    handles: BTreeMap<Role, Handle>,
    generation: u64,
    clock: Clock,
    has_hung: bool,
    /// The reason why the test has stopped, if it has.
    ended: Option<Skip>,
}

impl<'a> Workers<'a> {
    pub(super) fn new(probe: &'a Probe, test: &LiveTest) -> Self {
        limits::raise();
        Self {
            probe,
            overlaps: test.concurrent,
            visible_devices: env::var(VISIBLE_DEVICES).ok(),
            nccl_variables: Vec::new(),
            handles: BTreeMap::new(),
            generation: 0,
            clock: Clock::new(),
            has_hung: false,
            ended: None,
        }
    }

    /// Makes a worker start CUDA, without waiting. Any error is reported when the worker is first
    /// used.
    pub(super) fn start_early(&mut self, role: Role) {
        let _ = self.get_or_start(role);
    }

    /// Kills the workers. New workers will see only these GPUs.
    pub(super) fn restart_with(&mut self, visible_devices: String) {
        self.kill_all();
        self.visible_devices = Some(visible_devices);
    }

    pub(super) fn notify(&self, progress: Progress<'_>) {
        (self.probe.observer.notify)(progress);
    }

    /// The time so far, less any for which the program was suspended.
    pub(super) fn now(&mut self) -> Duration {
        self.clock.now()
    }

    /// How often the workers have been killed.
    pub(super) fn generation(&self) -> u64 {
        self.generation
    }

    /// The reason why the test has stopped, if it has.
    pub(super) fn ended(&self) -> Option<&Skip> {
        self.ended.as_ref()
    }

    /// Kills every worker. CUDA errors can be sticky, and can spread to processes that map the
    /// failed process's memory. So this must be called after every failure, except a call that was
    /// only refused.
    pub(super) fn kill_all(&mut self) {
        self.handles.values_mut().for_each(|handle| handle.process.kill());
        let end = Instant::now() + EXIT_WAIT;
        self.handles.values_mut().for_each(|handle| handle.process.wait_until(end));
        self.handles.clear();
        self.generation += 1;
    }

    /// Kills every worker, and lets the test continue even if a worker was terminated from outside.
    /// If this process was interrupted too, the test stays stopped.
    pub(super) fn restart(&mut self) {
        self.kill_all();
        self.ended = self.ended.take().filter(|_| self.probe.observer.stopped());
    }

    /// Asks the workers to release their resources and exit.
    pub(super) fn close(mut self) {
        let idle = self.handles.iter().filter(|(_, handle)| handle.is_idle());
        let mut roles: Vec<Role> = idle.map(|(&role, _)| role).collect();
        roles.iter().for_each(|&role| self.send(role, &Request::Close));
        let closed = roles.iter().take_while(|&&role| self.receive::<()>(role, 0).is_ok()).count();
        roles.truncate(closed);
        let end = Instant::now() + EXIT_WAIT;
        for (_, handle) in self.handles.iter_mut().filter(|(role, _)| roles.contains(role)) {
            handle.process.wait_until(end);
        }
    }

    pub(super) fn log(&self, role: Role) -> String {
        self.handles.get(&role).map(|handle| handle.process.log()).unwrap_or_default()
    }

    fn variables(&self, role: Role) -> NcclSetting {
        // CUDA takes 25% longer if it creates its default of eight work queues for each GPU.
        let queues = |count: &str| {
            NcclSetting::from([("CUDA_DEVICE_MAX_CONNECTIONS".into(), Some(count.into()))])
        };
        let mut variables = match role {
            Role::Main if self.overlaps => queues("8"),
            Role::Main | Role::Rank(_) => queues("1"),
            Role::Nccl(rank) => self.nccl_variables[rank].clone(),
        };
        variables
            .extend(self.visible_devices.clone().map(|list| (VISIBLE_DEVICES.into(), Some(list))));
        variables
    }

    /// The worker with this role. It is started if it is not running.
    fn get_or_start(&mut self, role: Role) -> Result<&mut Handle, StepError> {
        if let Some(skip) = &self.ended {
            return Err(StepError::Skipped(skip.clone()));
        }
        if !self.handles.contains_key(&role) {
            let mut process = Process::spawn(&self.variables(role)).map_err(|error| {
                let detail = format!("cannot start a test process: {error}");
                StepError::Skipped(Skip::new(SkipReason::OutOfResources, detail))
            })?;
            process.wire.queue(&Request::Start);
            let (opening, open) = Default::default();
            self.handles.insert(role, Handle { process, starting: true, opening, open });
            self.flush();
        }
        Ok(self.handles.get_mut(&role).expect("the worker was just inserted"))
    }
}

impl Handle {
    fn is_idle(&self) -> bool {
        !self.starting && self.opening.is_empty()
    }
}

impl Drop for Workers<'_> {
    fn drop(&mut self) {
        self.kill_all();
    }
}
