//! Runs the job's own NCCL in new worker processes. The caller decides which runs to make.

pub(crate) mod cluster;
pub(super) mod library;
mod ranks;

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use itertools::Itertools;
pub(crate) use ranks::Ranks;
use ranks::SMALL;

use super::protocol::Request;
use super::workers::{Role, Wait, Workers};
use crate::probe::Progress;
use crate::probe::cuda::Pattern;
use crate::snapshot::{
    Cause, Ending, Fact, NcclLibrary, NcclSetting, NcclStep, Run, RunKind, Timing,
};

/// Loads the library to read its version. This uses the main worker, which has finished its tests.
pub(super) fn identify(
    workers: &mut Workers<'_>,
    path: Result<PathBuf, String>,
    deadline: Duration,
) -> Fact<NcclLibrary> {
    let library = path.and_then(|path| {
        workers.ensure_started(Role::Main).map_err(|error| error.to_string())?;
        workers.send(Role::Main, &Request::LoadNccl(path));
        let wait = Wait { subject: "NCCL to load", deadline, together: false };
        let reply = workers
            .gather(&[Role::Main], &wait)
            .remove(0)
            .expect("a single worker always has a reply or an error");
        reply.map_err(|error| error.to_string())
    });
    workers.kill_all();
    library.map_or_else(
        |error| {
            Fact::unreadable(
                Cause::Error,
                format!("{error}; pass the path of your job's libnccl.so.2 with --nccl-library"),
            )
        },
        Fact::Known,
    )
}

/// The names of the variables in this process's environment that change what NCCL does.
pub(crate) fn own_variables() -> Vec<String> {
    let is_setting = |name: &String| {
        let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        // Container images set NCCL_VERSION for people, and topo sets NCCL_DEBUG itself.
        let is_inert = ["NCCL_DEBUG", "NCCL_VERSION", "NCCL_HOME", "NCCL_HOSTID"]
            .iter()
            .any(|own| name.starts_with(own));
        name.starts_with("NCCL_") && is_word && !is_inert
    };
    env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_setting).collect()
}

/// How long the ranks of a run may go without progress.
#[derive(Clone, Copy)]
pub(crate) struct Deadlines {
    pub(crate) start: Duration,
    pub(crate) step: Duration,
}

impl Ranks<'_> {
    /// Runs this machine's ranks with each other.
    pub(crate) fn run(&mut self, setting: NcclSetting, deadlines: Deadlines) -> Run {
        let mut run = self.record(RunKind::Node, setting, Ending::Unfinished);
        if self.steps(&mut run, deadlines).is_some() {
            run.ranks.iter_mut().for_each(|rank| rank.ending = Ending::Passed);
        }
        self.read_logs(&mut run);
        self.workers.kill_all();
        run
    }

    /// Returns `None` if a step failed. The failure is then recorded in `run.ranks`.
    fn steps(&mut self, run: &mut Run, deadlines: Deadlines) -> Option<()> {
        self.begin(run, NcclStep::Start, 0);
        let (ranks, began) = (self.gpus.len(), self.workers.now());
        self.start(run, deadlines.start)?;
        let id: Vec<u8> =
            self.ask(run, 1, deadlines.start, |_, _| Request::MakeUniqueId)?.remove(0);
        let join = |rank, gpu| Request::Join { gpu, unique_id: id.clone(), rank, ranks };
        self.ask::<()>(run, ranks, deadlines.start, join)?;
        let start = self.workers.now() - began;
        run.start_seconds = Some((start.as_secs_f64() * 100.0).round() / 100.0);

        // NCCL connects the ranks during their first collective, which can take as long as the
        // start did.
        let deadline = deadlines.step.max(start);
        let steps = [NcclStep::AllReduce, NcclStep::AllGather, NcclStep::SendReceive];
        for (done, (step, bytes)) in
            (1..).zip(steps.into_iter().cartesian_product([SMALL, self.bytes]))
        {
            self.begin(run, step, done);
            let pattern = Pattern { seed: fastrand::u32(..), bytes };
            let wrong: Vec<u64> = self.ask(run, ranks, deadline, |_, gpu| Request::Collective {
                gpu,
                step,
                pattern,
            })?;
            if let Some((rank, &words)) = wrong.iter().find_position(|&&words| words > 0) {
                run.ranks[rank].ending = Ending::Wrong { gpu: self.gpus[rank].0.into(), words };
                return None;
            }
        }
        if ranks > 1 {
            self.begin(run, NcclStep::AllReduce, 6);
            let mut rates = vec![self.time(run, self.bytes, deadline)?];
            if self.may_time_large && rates[0].1 >= Self::FAST_GB_PER_S {
                // Another process may disturb one timing, so use the better of two.
                let large = Timing::LARGE as usize;
                let ((bytes, first), (_, second)) =
                    (self.time(run, large, deadline)?, self.time(run, large, deadline)?);
                rates.push((bytes, first.max(second)));
            }
            run.ranks
                .iter_mut()
                .for_each(|rank| rank.bus_gb_per_s = rates.last().map(|&(_, rate)| rate));
            run.timings.push(self.timing(ranks, 1, rates));
        }
        Some(())
    }

    /// Times an all-reduce. Returns its size and its bus bandwidth.
    fn time(&mut self, run: &mut Run, bytes: usize, deadline: Duration) -> Option<(u64, f64)> {
        let ranks = self.gpus.len();
        let seconds: Vec<f64> =
            self.ask(run, ranks, deadline, |_, gpu| Request::TimeAllReduce { gpu, bytes })?;
        Some((
            bytes as u64,
            ranks::bus_gb_per_s(bytes, ranks, seconds.iter().sum::<f64>() / ranks as f64),
        ))
    }

    fn begin(&self, run: &mut Run, step: NcclStep, done: usize) {
        run.ranks.iter_mut().for_each(|rank| rank.step = Some(step));
        self.workers.notify(Progress::Testing {
            done,
            total: 7,
            subject: &format!("NCCL's {step}"),
        });
    }
}
