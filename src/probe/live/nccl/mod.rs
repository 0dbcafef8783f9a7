//! Runs the job's own NCCL in fresh workers: as it is set, and then under whatever may mend it.

mod library;
mod log;

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;
use serde::de::DeserializeOwned;

use super::LiveTest;
use super::protocol::Request;
use super::workers::{Role, StepError, Workers};
use crate::answers::nccl::Search;
use crate::probe::cuda::{Pattern, Setup};
use crate::probe::{Probe, Progress};
use crate::snapshot::{
    BusId, Cause, Ending, Fact, NcclLibrary, NcclRun, NcclSetting, NcclStep, NcclTest, Skip,
    SkipReason,
};
use crate::topology::{Device, Topology};

/// NCCL has one protocol for small messages, and another for large ones.
const SMALL: usize = 4 << 10;
const LARGE: u64 = 32 << 20;
/// How long the search for a setting may take.
const PATIENCE: Duration = Duration::from_secs(120);
/// The first release that admits several ranks to one GPU.
const SHARES_A_GPU: u32 = 23007;

struct Ranks<'a, 'p> {
    workers: &'a mut Workers<'p>,
    path: PathBuf,
    version: u32,
    /// The GPU of each rank.
    gpus: Vec<(BusId, Setup)>,
    bytes: usize,
}

pub(super) fn test(
    probe: &Probe,
    workers: &mut Workers<'_>,
    topology: &Topology<'_>,
    test: &LiveTest,
) -> Fact<NcclTest> {
    let is_sound = |gpu: &&Device| topology.passed_control(gpu) && !topology.is_unusable(gpu);
    let gpus = topology.selected_gpus().filter(is_sound).collect_vec();
    if gpus.is_empty() {
        return Fact::unreadable(Cause::Error, "no GPU has passed its control");
    }
    let bytes = test.buffer_bytes.unwrap_or(LARGE).next_multiple_of(4096) as usize;
    let rank = |gpu: &&Device| {
        let node = topology.numa_node_of(gpu).get();
        Some((
            gpu.bus_id()?,
            Setup { bytes, host_buffers: 1, timed: false, node, cpus: Default::default() },
        ))
    };
    let each =
        gpus.iter().filter_map(rank).flat_map(|rank| vec![rank; test.ranks_per_gpu]).collect();
    let path = test.nccl_library.clone().unwrap_or_else(library::find);
    let library = match identify(workers, &path, probe.init_deadline) {
        Ok(library) => library,
        Err(error) => {
            let reason = format!("{error}; name the job's libnccl.so.2 with --nccl-library");
            return Fact::unreadable(Cause::Error, reason);
        }
    };
    let mut ranks = Ranks { workers, path, version: library.version, gpus: each, bytes };
    let runs = ranks.search(&Search::new(topology, gpus), probe.deadline);
    Fact::Known(NcclTest {
        library,
        ranks: ranks.gpus.iter().map(|&(gpu, _)| gpu.into()).collect(),
        runs,
    })
}

/// Loads it in the main worker, whose work is done.
fn identify(
    workers: &mut Workers<'_>,
    path: &Path,
    deadline: Duration,
) -> Result<NcclLibrary, StepError> {
    let library = workers
        .ensure_started(Role::Main)
        .and_then(|()| workers.ask_all([(Role::Main, Request::LoadNccl(path.into()))], deadline));
    workers.kill_all();
    Ok(library?.remove(0))
}

impl Ranks<'_, '_> {
    fn search(&mut self, search: &Search<'_>, deadline: Duration) -> Vec<NcclRun> {
        // The ranks make their contexts and connections partly in turn.
        let deadline = deadline.mul_f64(1.0 + self.gpus.len() as f64 / 16.0);
        let mut runs = vec![if search.is_safe(&NcclSetting::new()) {
            self.run(NcclSetting::new(), 3 * deadline)
        } else {
            let skip =
                Skip::new(SkipReason::EarlierFailure, "it would use a pair that has just hung");
            NcclRun::new(NcclSetting::new(), Ending::Skipped(skip))
        }];
        let start = self.workers.now();
        loop {
            // A run may take nearly a deadline to start, and then hang.
            let left = PATIENCE.saturating_sub(self.workers.now() - start);
            let next = search.next(&runs, left < 4 * deadline);
            match next.filter(|_| runs.len() == 1 || left > 2 * deadline) {
                Some(setting) => runs.push(self.run(setting, deadline)),
                None => return runs,
            }
        }
    }

    fn run(&mut self, setting: NcclSetting, deadline: Duration) -> NcclRun {
        self.workers.nccl_variables =
            (0..self.gpus.len()).map(|rank| self.variables(rank, &setting)).collect();
        let mut run = NcclRun::new(setting, Ending::Passed);
        run.ending = self.steps(&mut run, deadline).unwrap_or_else(|error| error.ending());
        let log = (0..self.gpus.len()).map(|rank| self.workers.log(Role::Nccl(rank))).join("\n");
        self.workers.kill_all();
        run.connections = log::connections(&log);
        if !run.passed() {
            run.said = log::warnings(&log);
        }
        run
    }

    fn variables(&self, rank: usize, setting: &NcclSetting) -> NcclSetting {
        let mut variables = setting.clone();
        let mut set = |name: &str, value: &str| variables.insert(name.into(), value.into());
        set("NCCL_DEBUG", "INFO");
        set("NCCL_DEBUG_SUBSYS", "INIT,P2P,SHM,NET");
        set("NCCL_DEBUG_FILE", "/dev/stderr");
        if !self.gpus.iter().map(|(gpu, _)| gpu).all_unique() {
            if self.version >= SHARES_A_GPU {
                set("NCCL_MULTI_RANK_GPU_ENABLE", "1");
            } else {
                // An older NCCL takes them for different hosts then, and joins them by the network.
                set("NCCL_HOSTID", &format!("topo-{rank}"));
            }
        }
        variables
    }

    fn steps(&mut self, run: &mut NcclRun, deadline: Duration) -> Result<Ending, StepError> {
        self.tell(run, 0);
        self.join(deadline)?;
        let steps = [NcclStep::AllReduce, NcclStep::AllGather, NcclStep::SendReceive];
        for (done, (step, bytes)) in
            (1..).zip(steps.into_iter().cartesian_product([SMALL, self.bytes]))
        {
            run.step = step;
            self.tell(run, done);
            let pattern = Pattern { seed: RandomState::new().hash_one(()) as u32, bytes };
            let wrong: Vec<u64> =
                self.ask(deadline, |_, gpu| Request::Collective { gpu, step, pattern })?;
            if let Some((rank, &words)) = wrong.iter().find_position(|&&words| words > 0) {
                return Ok(Ending::Wrong { gpu: self.gpus[rank].0.into(), words });
            }
            if step == NcclStep::AllReduce && bytes > SMALL && self.gpus.len() > 1 {
                run.bus_gb_per_s = Some(self.bus_gb_per_s(deadline)?);
            }
        }
        Ok(Ending::Passed)
    }

    fn join(&mut self, deadline: Duration) -> Result<(), StepError> {
        for (rank, gpu) in self.gpus.iter().enumerate() {
            self.workers.begin_opening(Role::Nccl(rank), vec![gpu.clone()])?;
        }
        for (rank, (gpu, _)) in self.gpus.iter().enumerate() {
            // That is CUDA's work, and says nothing of NCCL.
            self.workers.finish_opening(Role::Nccl(rank)).map_err(|error| {
                let detail = format!("a rank could not use {gpu}: {error}");
                StepError::Skipped(
                    error.as_skip().unwrap_or(Skip::new(SkipReason::Unusable, detail)),
                )
            })?;
        }
        let (path, ranks) = (self.path.clone(), self.gpus.len());
        self.ask::<NcclLibrary>(deadline, |_, _| Request::LoadNccl(path.clone()))?;
        let invitation: Vec<u8> =
            self.workers.ask_all([(Role::Nccl(0), Request::Invite)], deadline)?.remove(0);
        self.ask::<()>(deadline, |rank, gpu| Request::Join {
            gpu,
            invitation: invitation.clone(),
            rank,
            ranks,
        })?;
        Ok(())
    }

    /// Each of n ranks sends and receives 2(n - 1)/n of the buffer.
    fn bus_gb_per_s(&mut self, deadline: Duration) -> Result<f64, StepError> {
        let (bytes, ranks) = (self.bytes, self.gpus.len() as f64);
        let seconds: Vec<f64> =
            self.ask(deadline, |_, gpu| Request::TimeAllReduce { gpu, bytes })?;
        let mean = seconds.iter().sum::<f64>() / ranks;
        Ok((bytes as f64 * 2.0 * (ranks - 1.0) / ranks / mean.max(1e-9) / 1e7).round() / 100.0)
    }

    fn ask<T: DeserializeOwned>(
        &mut self,
        deadline: Duration,
        request: impl Fn(usize, BusId) -> Request,
    ) -> Result<Vec<T>, StepError> {
        let requests = self
            .gpus
            .iter()
            .enumerate()
            .map(|(rank, &(gpu, _))| (Role::Nccl(rank), request(rank, gpu)));
        self.workers.ask_all(requests, deadline)
    }

    fn tell(&self, run: &NcclRun, done: usize) {
        let subject = format!("NCCL's {} {}", run.step, run.variables());
        self.workers.notify(Progress::Testing { done, total: 7, subject: subject.trim_end() });
    }
}
