//! A job, and what NCCL will do with its pairs.

use super::machine::Machine;
use super::{Connection, FileCheck, Level, Settings, Totals, Transport, Unread, file, pairs};
use crate::snapshot::Snapshot;
use crate::topology::{Device, Topology};

/// A job on some of a machine's GPUs, under the settings that the snapshot holds.
pub(crate) struct Job<'a> {
    pub(super) machine: Machine<'a>,
    /// What the topology file describes, if one is in force.
    described: Option<Result<Snapshot, Unread>>,
    pub(crate) gpus: Vec<&'a Device>,
    pub(crate) settings: Settings,
    /// Every ordered pair, by the GPUs' numbers.
    pub(crate) pairs: Vec<Connection<'a>>,
}

impl<'a> Job<'a> {
    pub(crate) fn new(topology: &'a Topology<'a>, mut gpus: Vec<&'a Device>) -> Self {
        gpus.sort_by_key(|gpu| gpu.number);
        let described = topology.nccl().topology_file.as_ref().map(file::read);
        let file = described.iter().flatten().map(Topology::of_any).next();
        let machine = Machine::new(topology, file.as_ref());
        let settings = Settings::of(topology.nccl());
        let pairs = pairs::predict(&machine, &gpus, &settings);
        Self { machine, described, gpus, settings, pairs }
    }

    pub(crate) fn topology(&self) -> &'a Topology<'a> {
        self.machine.topology
    }

    pub(crate) fn level(&self) -> Level {
        Level::new(self.topology(), self.gpus.len(), &self.settings)
    }

    pub(crate) fn count(&self, transport: Transport) -> usize {
        self.pairs.iter().filter(|pair| pair.transport == transport).count()
    }

    pub(crate) fn totals(&self) -> Totals {
        let knows_nvlink = self.topology().knows_nvlink();
        let mut totals = Totals { pairs: self.pairs.len(), knows_nvlink, ..Totals::default() };
        for pair in &self.pairs {
            *totals.transports.entry(pair.transport).or_default() += 1;
            totals.may_use_network += usize::from(pair.may_use_network);
        }
        totals
    }

    pub(super) fn pairs_under(&self, settings: &Settings) -> Vec<Connection<'a>> {
        pairs::predict(&self.machine, &self.gpus, settings)
    }

    pub(super) fn check_file(&self) -> Option<FileCheck<'a>> {
        let topology = self.topology();
        let outcome = match self.described.as_ref()? {
            Ok(file) => Ok(file::differences(topology, &self.gpus, &Topology::of_any(file))),
            Err(unread) => Err(unread.clone()),
        };
        Some(FileCheck { path: &topology.nccl().topology_file.as_ref()?.path, outcome })
    }
}
