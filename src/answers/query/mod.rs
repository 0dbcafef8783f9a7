//! The questions that the flags of `nvidia-smi topo` ask, answered as plain data.

mod near;
mod tables;

use crate::Error;
use crate::answers::matrix::{Machine, Matrix, Row, View};
use crate::answers::{Answer, Unknown};
use crate::snapshot::{Capability, IdSet, P2pStatus};
use crate::topology::{Device, Topology};

/// One flag. A GPU is its index.
#[derive(Clone, Copy)]
pub(crate) enum Query {
    /// `-n`.
    Nearest {
        gpu: usize,
        level: usize,
    },
    /// `-p`.
    Path(usize, usize),
    /// `-c`.
    NearCpu(i64),
    /// `-p2p`.
    P2p(Capability),
    /// `-C`.
    CpuNodes(usize),
    /// `-M`.
    MemoryNodes(usize),
    /// `-gnid`.
    GpuNumaId(usize),
    Table(Table),
}

/// The flags that print a table of devices.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Table {
    /// `-m`.
    Matrix,
    /// `-mp`.
    Pcie,
    /// `-nvme`.
    Disks,
    /// `-gpu`.
    Gpus,
    /// `-nic`.
    Nics,
    /// `-cpu`.
    Affinities,
    /// `-all`.
    All,
}

/// A level is 0 for one board, and then 1 to 5 from `PIX` to `SYS`.
pub(crate) enum Reply {
    Nearest {
        gpu: usize,
        level: usize,
        others: Vec<usize>,
    },
    Path {
        gpus: [usize; 2],
        level: usize,
    },
    NearCpu {
        cpu: i64,
        gpus: Vec<usize>,
    },
    /// For each GPU, its status towards each.
    P2p(Vec<(usize, Vec<P2pStatus>)>),
    CpuNodes(IdSet),
    MemoryNodes(IdSet),
    GpuNumaId(Option<u32>),
    Table(Table, Matrix),
}

/// The answer to all the flags that were given.
pub(crate) struct Replies<'a> {
    machine: &'a Machine<'a>,
    pub(crate) replies: Vec<Reply>,
    unknowns: Vec<Unknown>,
}

impl Answer for Replies<'_> {
    fn unknowns(&self) -> Vec<Unknown> {
        self.unknowns.clone()
    }
}

/// The index of the GPU that `-i` names.
pub(crate) fn find_gpu(machine: &Machine<'_>, name: &str) -> Result<usize, Error> {
    let matrix = match machine {
        Machine::Mapped(topology) => return Ok(Device::find(topology.gpus(), name)?.number),
        Machine::Pasted(matrix) => matrix,
    };
    let is_named =
        |gpu: &&Row| name.parse().ok() == gpu.gpu_number() || gpu.name.eq_ignore_ascii_case(name);
    let gpus = || matrix.gpus().map(|(_, gpu)| gpu);
    gpus().find(is_named).and_then(Row::gpu_number).ok_or_else(|| {
        let names = itertools::join(gpus().map(|gpu| &gpu.name), ", ");
        Error::UnknownName(format!("{name:?} is none of these: {names}"))
    })
}

impl<'a> Replies<'a> {
    /// It fails with a sentence if a query has no reply at all.
    pub(crate) fn new(machine: &'a Machine<'a>, queries: &[Query]) -> Result<Self, String> {
        let needs_nvlink =
            |query: &Query| matches!(query, Query::Table(table) if table.has_nvlink());
        let unknowns = match machine.topology() {
            Some(topology) if queries.iter().any(needs_nvlink) => {
                Unknown::of_machine_and_nvlink(topology)
            }
            _ => machine.unknowns(),
        };
        let mut answer = Self { machine, replies: Vec::new(), unknowns };
        for &query in queries {
            let reply = answer.reply(query)?;
            answer.replies.push(reply);
        }
        Ok(answer)
    }

    fn reply(&mut self, query: Query) -> Result<Reply, String> {
        let pcie = || self.machine.matrix(View::SmiPcie);
        Ok(match query {
            Query::Nearest { gpu, level } => self.nearest(&pcie(), gpu, level)?,
            Query::Path(a, b) => {
                Reply::Path { gpus: [a.min(b), a.max(b)], level: self.level(&pcie(), a, b)? }
            }
            Query::NearCpu(cpu) => self.near_cpu(&pcie(), cpu)?,
            Query::P2p(capability) => self.p2p(capability)?,
            Query::CpuNodes(gpu) => {
                let topology = self.topology()?;
                let nodes = self.device(gpu).and_then(|gpu| topology.affinity(gpu).cpu_nodes);
                Reply::CpuNodes(self.nodes(nodes)?)
            }
            Query::MemoryNodes(gpu) => {
                let nodes = row_of(&pcie(), gpu)?.1.numa_nodes.known().cloned();
                Reply::MemoryNodes(self.nodes(nodes)?)
            }
            Query::GpuNumaId(gpu) => {
                let id = row_of(&pcie(), gpu)?.1.gpu_numa_id.clone();
                if id.is_not_collected() {
                    let text = "only NVML knows the GPU NUMA ID, and it was not read";
                    self.unknowns.push(Unknown::limit("gpu-numa-id", text));
                }
                Reply::GpuNumaId(id.get())
            }
            Query::Table(table) => self.table(table)?,
        })
    }

    fn topology(&self) -> Result<&'a Topology<'a>, String> {
        self.machine.topology().ok_or_else(|| "a matrix does not tell that".into())
    }

    fn device(&self, number: usize) -> Option<&'a Device> {
        self.machine.topology()?.gpus().iter().find(|gpu| gpu.number == number)
    }

    fn p2p(&mut self, capability: Capability) -> Result<Reply, String> {
        let topology = self.topology()?;
        let gpus = || topology.gpus().iter().filter(|gpu| !topology.is_lost(gpu));
        let (mut rows, mut all_known) = (Vec::new(), true);
        for from in gpus() {
            let mut row = Vec::new();
            for to in gpus() {
                let status =
                    topology.gpu(from).and_then(|gpu| gpu.p2p_status(capability, to.id).get());
                all_known &= status.is_some() || from == to;
                row.push(status.unwrap_or(P2pStatus::Unknown));
            }
            rows.push((from.number, row));
        }
        if !all_known {
            let text = "only NVML knows the peer status, and it did not tell that of every pair";
            self.unknowns.push(Unknown::gap("p2p", text));
        }
        Ok(Reply::P2p(rows))
    }
}

impl Table {
    pub(crate) fn has_nvlink(self) -> bool {
        matches!(self, Self::Matrix | Self::Gpus | Self::All)
    }
}

/// A GPU's row, and its place.
fn row_of(matrix: &Matrix, gpu: usize) -> Result<(usize, &Row), String> {
    let found = matrix.gpus().find(|(_, row)| row.gpu_number() == Some(gpu));
    found.ok_or_else(|| format!("GPU{gpu} is lost"))
}
