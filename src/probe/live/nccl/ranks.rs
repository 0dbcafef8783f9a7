//! The worker processes that act as this machine's NCCL ranks.

use std::path::PathBuf;
use std::time::Duration;

use itertools::Itertools;
use serde::de::DeserializeOwned;

use crate::probe::Probe;
use crate::probe::cuda::Setup;
use crate::probe::live::LiveTest;
use crate::probe::live::protocol::Request;
use crate::probe::live::workers::{Role, StepError, Wait, Workers};
use crate::snapshot::{
    BusId, Ending, NcclLibrary, NcclSetting, NcclStep, Rank, Run, RunKind, Skip, SkipReason, Timing,
};
use crate::topology::{Device, Topology};

/// NCCL has one protocol for small messages, and another for large ones.
pub(super) const SMALL: usize = 4 << 10;
const LARGE: u64 = 32 << 20;
/// The free GPU memory that timing the large size needs, in addition to a context and NCCL's own
/// buffers.
const ROOM_MIB: u64 = 4 << 10;

/// The first NCCL release that allows several ranks on one GPU.
const SHARES_A_GPU: u32 = 23007;

pub(crate) struct Ranks<'p> {
    pub(super) workers: Workers<'p>,
    library: NcclLibrary,
    /// The GPU of each rank, and its NUMA node.
    pub(super) gpus: Vec<(BusId, Option<u32>)>,
    pub(super) bytes: usize,
    /// Whether to also time the large size, whose bandwidth can be judged. That requires that the
    /// user chose no other size, and that each rank has its own GPU with enough free memory.
    pub(super) may_time_large: bool,
    model: Option<String>,
}

impl<'p> Ranks<'p> {
    pub(crate) fn new<'d>(
        probe: &'p Probe,
        test: &LiveTest,
        topology: &Topology<'_>,
        library: NcclLibrary,
        gpus: impl Iterator<Item = &'d Device>,
    ) -> Self {
        let mut workers = Workers::new(probe, test);
        workers.visible_devices =
            topology.snapshot.cuda.known().and_then(|cuda| cuda.visible_devices.known().cloned());
        let devices = gpus.collect_vec();
        let gpus = devices
            .iter()
            .filter_map(|gpu| Some((gpu.bus_id()?, topology.numa_node_of(gpu).get())))
            .collect_vec();
        let bytes = test.buffer_bytes.unwrap_or(LARGE).next_multiple_of(4096) as usize;
        let has_room = |gpu: &&Device| {
            let state = topology.state(gpu);
            state
                .memory_mib
                .get()
                .zip(state.memory_used_mib.get())
                .is_some_and(|(all, used)| all >= used + ROOM_MIB)
        };
        let may_time_large =
            test.buffer_bytes.is_none() && devices.iter().all(has_room) && gpus.iter().all_unique();
        let model =
            devices.iter().map(|gpu| gpu.description.clone()).all_equal_value().ok().flatten();
        Self { workers, library, gpus, bytes, may_time_large, model }
    }

    /// The large size is timed only if the checked size reached this bandwidth. On a slow link it
    /// would take a long time and show nothing new.
    pub(super) const FAST_GB_PER_S: f64 = 2.0;

    /// The record of an all-reduce whose data has been checked.
    pub(super) fn timing(&self, ranks: usize, nodes: usize, rates: Vec<(u64, f64)>) -> Timing {
        Timing {
            collective: Some(Timing::ALL_REDUCE.into()),
            ranks: ranks as u32,
            nodes: nodes as u32,
            model: self.model.clone(),
            shares_gpus: !self.gpus.iter().all_unique(),
            rates,
            wrong: Some(0),
            finished: true,
        }
    }

    /// The record of a run in which every rank has this ending.
    pub(crate) fn record(&self, kind: RunKind, setting: NcclSetting, ending: Ending) -> Run {
        let rank = |(number, &(gpu, _)): (u32, &(BusId, _))| Rank {
            number: (kind == RunKind::Node).then_some(number),
            gpu: Some(gpu.into()),
            step: Some(NcclStep::Start),
            ..Rank::new(ending.clone())
        };
        Run { setting, ..Run::new(kind, (0..).zip(&self.gpus).map(rank).collect()) }
    }

    /// Starts a fresh worker for each rank, which opens its GPU and loads NCCL.
    pub(super) fn start(&mut self, run: &mut Run, deadline: Duration) -> Option<()> {
        if let Err(error) = self.open(&run.setting) {
            run.ranks.iter_mut().for_each(|rank| rank.ending = error.ending());
            return None;
        }
        let path = PathBuf::from(&self.library.path);
        let load = |_, _| Request::LoadNccl(path.clone());
        self.ask::<NcclLibrary>(run, self.gpus.len(), deadline, load).map(drop)
    }

    fn open(&mut self, setting: &NcclSetting) -> Result<(), StepError> {
        self.workers.nccl_variables =
            (0..self.gpus.len()).map(|rank| self.variables(rank, setting)).collect();
        for (rank, &(gpu, node)) in self.gpus.iter().enumerate() {
            let setup = Setup {
                bytes: self.bytes,
                host_buffers: 1,
                timed: true,
                node,
                cpus: Default::default(),
            };
            self.workers.begin_opening(Role::Nccl(rank), vec![(gpu, setup)])?;
        }
        for (rank, (gpu, _)) in self.gpus.iter().enumerate() {
            // Opening a GPU involves only CUDA, so a failure here says nothing about NCCL.
            self.workers.finish_opening(Role::Nccl(rank)).map_err(|error| {
                let detail = format!("an NCCL rank could not use {gpu}: {error}");
                StepError::Skipped(
                    error.as_skip().unwrap_or(Skip::new(SkipReason::Unusable, detail)),
                )
            })?;
        }
        Ok(())
    }

    fn variables(&self, rank: usize, setting: &NcclSetting) -> NcclSetting {
        let mut variables = setting.clone();
        let mut set = |name: &str, value: &str| variables.insert(name.into(), Some(value.into()));
        set("NCCL_DEBUG", "INFO");
        set("NCCL_DEBUG_SUBSYS", "INIT,BOOTSTRAP,ENV,P2P,SHM,NET");
        set("NCCL_DEBUG_FILE", "/dev/stdout");
        if !self.gpus.iter().map(|(gpu, _)| gpu).all_unique() {
            if self.library.version >= SHARES_A_GPU {
                set("NCCL_MULTI_RANK_GPU_ENABLE", "1");
            } else {
                // With different host ids, an older NCCL treats the ranks as separate hosts, and
                // connects them over the network.
                set("NCCL_HOSTID", &format!("topo-{rank}"));
            }
        }
        variables
    }

    /// Sends a request to the first `count` ranks and waits for all of them. Any failure is
    /// recorded in `run.ranks`.
    pub(super) fn ask<T: DeserializeOwned>(
        &mut self,
        run: &mut Run,
        count: usize,
        deadline: Duration,
        request: impl Fn(usize, BusId) -> Request,
    ) -> Option<Vec<T>> {
        let roles = (0..count).map(Role::Nccl).collect_vec();
        for (rank, &(gpu, _)) in self.gpus.iter().enumerate().take(count) {
            self.workers.send(Role::Nccl(rank), &request(rank, gpu));
        }
        let subject = format!("NCCL's {}", run.ranks[0].step.unwrap_or(NcclStep::Start));
        let replies =
            self.workers.gather(&roles, &Wait { subject: &subject, deadline, together: true });
        for (rank, reply) in run.ranks.iter_mut().zip(&replies) {
            if let Some(Err(error)) = reply {
                rank.ending = error.ending();
            }
        }
        replies.into_iter().map(|reply| reply?.ok()).collect()
    }

    pub(super) fn read_logs(&self, run: &mut Run) {
        for (index, rank) in run.ranks.iter_mut().enumerate() {
            rank.read_log(&self.workers.log(Role::Nccl(index)));
        }
    }
}

/// The bus bandwidth as nccl-tests computes it: each of n ranks sends and receives 2(n - 1)/n of
/// the buffer.
pub(super) fn bus_gb_per_s(bytes: usize, ranks: usize, seconds: f64) -> f64 {
    let moved = bytes as f64 * 2.0 * (ranks - 1) as f64 / ranks as f64;
    (moved / seconds.max(1e-9) / 1e6).round() / 1e3
}
