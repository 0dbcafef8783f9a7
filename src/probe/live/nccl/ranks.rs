//! The workers that are this machine's ranks of NCCL.

use std::path::PathBuf;
use std::time::Duration;

use itertools::Itertools;
use serde::de::DeserializeOwned;

use crate::probe::cuda::Setup;
use crate::probe::live::LiveTest;
use crate::probe::live::protocol::Request;
use crate::probe::live::workers::{Role, StepError, Workers};
use crate::snapshot::{BusId, NcclLibrary, NcclSetting, Skip, SkipReason};
use crate::topology::{Device, Topology};

/// NCCL has one protocol for small messages, and another for large ones.
pub(super) const SMALL: usize = 4 << 10;
const LARGE: u64 = 32 << 20;
/// The first release that admits several ranks to one GPU.
const SHARES_A_GPU: u32 = 23007;

pub(super) struct Ranks<'a, 'p> {
    pub(super) workers: &'a mut Workers<'p>,
    library: NcclLibrary,
    /// The GPU of each rank, and its NUMA node.
    pub(super) gpus: Vec<(BusId, Option<u32>)>,
    pub(super) bytes: usize,
}

impl<'a, 'p> Ranks<'a, 'p> {
    pub(super) fn new<'d>(
        workers: &'a mut Workers<'p>,
        library: NcclLibrary,
        topology: &Topology<'_>,
        gpus: impl Iterator<Item = &'d Device>,
        test: &LiveTest,
    ) -> Self {
        let gpus = gpus
            .filter_map(|gpu| Some((gpu.bus_id()?, topology.numa_node_of(gpu).get())))
            .collect();
        let bytes = test.buffer_bytes.unwrap_or(LARGE).next_multiple_of(4096) as usize;
        Self { workers, library, gpus, bytes }
    }

    /// Starts a fresh worker for each rank, which opens its GPU and loads NCCL.
    pub(super) fn start(
        &mut self,
        setting: &NcclSetting,
        deadline: Duration,
    ) -> Result<(), StepError> {
        self.workers.nccl_variables =
            (0..self.gpus.len()).map(|rank| self.variables(rank, setting)).collect();
        for (rank, &(gpu, node)) in self.gpus.iter().enumerate() {
            let setup = Setup {
                bytes: self.bytes,
                host_buffers: 1,
                timed: false,
                node,
                cpus: Default::default(),
            };
            self.workers.begin_opening(Role::Nccl(rank), vec![(gpu, setup)])?;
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
        let path = PathBuf::from(&self.library.path);
        self.ask::<NcclLibrary>(deadline, |_, _| Request::LoadNccl(path.clone())).map(drop)
    }

    fn variables(&self, rank: usize, setting: &NcclSetting) -> NcclSetting {
        let mut variables = setting.clone();
        let mut set = |name: &str, value: &str| variables.insert(name.into(), value.into());
        set("NCCL_DEBUG", "INFO");
        set("NCCL_DEBUG_SUBSYS", "INIT,P2P,SHM,NET");
        set("NCCL_DEBUG_FILE", "/dev/stderr");
        if !self.gpus.iter().map(|(gpu, _)| gpu).all_unique() {
            if self.library.version >= SHARES_A_GPU {
                set("NCCL_MULTI_RANK_GPU_ENABLE", "1");
            } else {
                // An older NCCL takes them for different hosts then, and joins them by the network.
                set("NCCL_HOSTID", &format!("topo-{rank}"));
            }
        }
        variables
    }

    pub(super) fn ask<T: DeserializeOwned>(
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
}

/// As nccl-tests reckons it: each of n ranks sends and receives 2(n - 1)/n of the buffer.
pub(super) fn bus_gb_per_s(bytes: usize, ranks: usize, seconds: f64) -> f64 {
    let moved = bytes as f64 * 2.0 * (ranks - 1) as f64 / ranks as f64;
    (moved / seconds.max(1e-9) / 1e6).round() / 1e3
}
