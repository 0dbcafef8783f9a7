//! Runs the job's own NCCL in fresh workers: as it is set, and then under whatever may mend it.

pub(crate) mod cluster;
mod library;
mod log;
mod ranks;

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::time::Duration;

use itertools::Itertools;
use ranks::{Ranks, SMALL};

use super::LiveTest;
use super::protocol::Request;
use super::workers::{Role, StepError, Workers};
use crate::answers::nccl::Search;
use crate::probe::cuda::Pattern;
use crate::probe::{Probe, Progress};
use crate::snapshot::{
    Cause, Ending, Fact, NcclLibrary, NcclRun, NcclSetting, NcclStep, NcclTest, Skip, SkipReason,
};
use crate::topology::{Device, Topology};

/// How long the search for a setting may take.
const PATIENCE: Duration = Duration::from_secs(120);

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

    let path = test.nccl_library.clone().unwrap_or_else(library::find);
    let library = match identify(workers, &path, probe.init_deadline) {
        Ok(library) => library,
        Err(error) => {
            let reason = format!("{error}; name the job's libnccl.so.2 with --nccl-library");
            return Fact::unreadable(Cause::Error, reason);
        }
    };
    let each = gpus.iter().flat_map(|&gpu| vec![gpu; test.ranks_per_gpu]);
    let mut ranks = Ranks::new(workers, library.clone(), topology, each, test);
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

    fn steps(&mut self, run: &mut NcclRun, deadline: Duration) -> Result<Ending, StepError> {
        self.tell(run, 0);
        self.start(&run.setting, deadline)?;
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
                let seconds: Vec<f64> =
                    self.ask(deadline, |_, gpu| Request::TimeAllReduce { gpu, bytes })?;
                let mean = seconds.iter().sum::<f64>() / seconds.len() as f64;
                run.bus_gb_per_s = Some(ranks::bus_gb_per_s(bytes, seconds.len(), mean));
            }
        }
        Ok(Ending::Passed)
    }

    fn join(&mut self, deadline: Duration) -> Result<(), StepError> {
        let ranks = self.gpus.len();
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

    fn tell(&self, run: &NcclRun, done: usize) {
        let subject = format!("NCCL's {} {}", run.step, run.variables());
        self.workers.notify(Progress::Testing { done, total: 7, subject: subject.trim_end() });
    }
}
