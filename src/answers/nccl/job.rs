//! A job, and what NCCL will do with its pairs.

use super::machine::Machine;
use super::{Connection, Settings, Totals, Transport, pairs};
use crate::snapshot::{Capability, Fact, Snapshot, TopologyFile};
use crate::topology::{Device, Topology};

/// A job on some of a machine's GPUs, under the settings that the snapshot holds.
pub(crate) struct Job<'a> {
    pub(super) machine: Machine<'a>,

    pub(crate) gpus: Vec<&'a Device>,
    pub(crate) settings: Settings,
    /// Every ordered pair, by the GPUs' numbers.
    pub(crate) pairs: Vec<Connection<'a>>,
}

impl<'a> Job<'a> {
    pub(crate) fn new(topology: &'a Topology<'a>, mut gpus: Vec<&'a Device>) -> Self {
        gpus.sort_by_key(|gpu| gpu.number);
        let described = topology.snapshot.nccl.topology_file.as_ref().map(read_file);
        let file = described.iter().flatten().map(Topology::of_any).next();
        let machine = Machine::new(topology, file.as_ref());
        let settings = Settings::of(&topology.snapshot.nccl);
        let pairs = pairs::predict(&machine, &gpus, &settings);
        Self { machine, gpus, settings, pairs }
    }

    pub(crate) fn topology(&self) -> &'a Topology<'a> {
        self.machine.topology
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
            if pair.transport == Transport::Peer {
                totals.relayed += usize::from(pair.relay.is_some());
                let owner = pair.relay.unwrap_or(pair.to);
                let status = self.topology().p2p_status(Capability::Read, pair.from, owner);
                totals.assumes_access |= status.known().is_none()
                    && self.topology().claim(pair.from, owner).known().is_none();
            }
        }
        totals
    }

    pub(super) fn pairs_under(&self, settings: &Settings) -> Vec<Connection<'a>> {
        pairs::predict(&self.machine, &self.gpus, settings)
    }
}

/// Why a topology file plays no part in the prediction.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Unread {
    /// The file does not exist. NCCL also continues without it.
    Missing,
    Unreadable(String),
}

/// The machine that a file describes.
pub(super) fn read_file(file: &TopologyFile) -> Result<Snapshot, Unread> {
    match &file.text {
        Fact::Known(text) => parse(text).map_err(Unread::Unreadable),
        Fact::Absent => Err(Unread::Missing),
        Fact::Unreadable(error) => Err(Unread::Unreadable(error.reason.clone())),
        Fact::NotCollected => {
            Err(Unread::Unreadable("the snapshot does not include its contents".into()))
        }
    }
}

fn parse(text: &str) -> Result<Snapshot, String> {
    let snapshot = crate::snapshot::topology_file::read(text).map_err(|error| error.to_string())?;
    snapshot.validate().map_err(|error| error.to_string())?;
    Ok(snapshot)
}
