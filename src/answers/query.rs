//! The questions that the flags of `nvidia-smi topo` ask, answered as plain data.

use crate::answers::matrix::{self, Cells, Rows, as_printed, clip, pasted};
use crate::answers::{Answer, Unknown};
use crate::snapshot::{Capability, IdSet, Label, Matrix, P2pStatus, Row};
use crate::topology::{Device, Topology};
use crate::util::words;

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
    /// For each GPU, its peer-to-peer status towards every GPU.
    P2p(Vec<(usize, Vec<P2pStatus>)>),
    CpuNodes(IdSet),
    MemoryNodes(IdSet),
    GpuNumaId(Option<u32>),
    Table(Table, Matrix),
}

/// The answer to all the flags that were given.
pub(crate) struct Replies<'a> {
    topology: &'a Topology<'a>,
    pub(crate) replies: Vec<Reply>,
    unknowns: Vec<Unknown>,
}

impl Answer for Replies<'_> {
    fn unknowns(&self) -> Vec<Unknown> {
        self.unknowns.clone()
    }
}

impl<'a> Replies<'a> {
    /// It fails with a sentence if a query has no reply at all.
    pub(crate) fn new(topology: &'a Topology<'a>, queries: &[Query]) -> Result<Self, String> {
        let needs_nvlink =
            |query: &Query| matches!(query, Query::Table(table) if table.has_nvlink());
        let mut unknowns = if queries.iter().any(needs_nvlink) {
            Unknown::of_machine_and_nvlink(topology)
        } else {
            Unknown::of_machine(topology)
        };
        // `-m` only prints the pasted text again, so gaps in the facts do not make it incomplete.
        if matches!(queries, [Query::Table(Table::Matrix)]) && pasted(topology).known().is_some() {
            unknowns.iter_mut().for_each(|unknown| unknown.weight = super::Weight::Limit);
        }
        let mut answer = Self { topology, replies: Vec::new(), unknowns };
        for &query in queries {
            let reply = answer.reply(query)?;
            answer.replies.push(reply);
        }
        Ok(answer)
    }

    fn reply(&mut self, query: Query) -> Result<Reply, String> {
        let pcie =
            || matrix::of(self.topology, Rows::Smi { nics: false, disks: false }, Cells::Pcie);
        Ok(match query {
            Query::Nearest { gpu, level } => self.nearest(&pcie(), gpu, level)?,
            Query::Path(a, b) => {
                Reply::Path { gpus: [a.min(b), a.max(b)], level: self.level(&pcie(), a, b)? }
            }
            Query::NearCpu(cpu) => self.near_cpu(&pcie(), cpu)?,
            Query::P2p(capability) => self.p2p(capability),
            Query::CpuNodes(gpu) => {
                let nodes =
                    self.device(gpu).and_then(|gpu| self.topology.nodes_of_nearby_cpus(gpu));
                Reply::CpuNodes(self.nodes(nodes)?)
            }
            Query::MemoryNodes(gpu) => {
                let nodes = row_of(&pcie(), gpu)?.1.numa_nodes.known().cloned();
                Reply::MemoryNodes(self.nodes(nodes)?)
            }
            Query::GpuNumaId(gpu) => {
                let id = row_of(&pcie(), gpu)?.1.gpu_numa_id.clone();
                if id.is_not_collected() {
                    let text = "the GPU NUMA ID is unknown, because it comes from NVML and NVML \
                        was not read";
                    self.unknowns.push(Unknown::limit("gpu-numa-id", text));
                }
                Reply::GpuNumaId(id.get())
            }
            Query::Table(table) => self.table(table),
        })
    }

    fn device(&self, number: usize) -> Option<&'a Device> {
        self.topology.gpus().iter().find(|gpu| gpu.number == number)
    }

    fn near_cpu(&mut self, matrix: &Matrix, cpu: i64) -> Result<Reply, String> {
        let (mut gpus, mut unknown) = (Vec::new(), Vec::new());
        for (_, gpu) in matrix.gpus() {
            match gpu.cpus.known() {
                Some(cpus) if cpu.try_into().is_ok_and(|cpu| cpus.contains(cpu)) => {
                    gpus.extend(gpu.gpu_number())
                }
                Some(_) => {}
                None => unknown.extend(gpu.gpu_number()),
            }
        }
        if unknown.len() == matrix.gpus().count() {
            return Err("the CPU affinity of the GPUs is unknown".into());
        }
        if !unknown.is_empty() {
            let text = format!("the CPU affinity of {} is unknown", words::gpus(unknown));
            self.unknowns.push(Unknown::gap("affinity", text));
        }
        Ok(Reply::NearCpu { cpu, gpus })
    }

    /// NVML's levels each include the closer ones.
    fn nearest(&self, matrix: &Matrix, gpu: usize, level: usize) -> Result<Reply, String> {
        let mut others = Vec::new();
        for other in matrix.gpus().filter_map(|(_, row)| row.gpu_number()) {
            if other != gpu && self.level(matrix, gpu, other)? <= level {
                others.push(other);
            }
        }
        Ok(Reply::Nearest { gpu, level, others })
    }

    fn level(&self, matrix: &Matrix, a: usize, b: usize) -> Result<usize, String> {
        let board = |gpu: usize| self.topology.state(self.device(gpu)?).board.get();
        if board(a).is_some() && board(a) == board(b) {
            return Ok(0);
        }
        let label = matrix.labels[row_of(matrix, a)?.0][row_of(matrix, b)?.0];
        match Label::PCIE.iter().position(|&pcie| Some(pcie) == label) {
            Some(index) => Ok(index + 1),
            None => Err(format!("the PCIe label of GPU{a} and GPU{b} is unknown")),
        }
    }

    fn table(&mut self, table: Table) -> Reply {
        let cells = if table.has_nvlink() { Cells::ByRow } else { Cells::Pcie };
        let rows = Rows::Smi {
            nics: table != Table::Disks,
            disks: matches!(table, Table::Disks | Table::All),
        };
        let (matrix, clipped) = match table {
            Table::Matrix | Table::Pcie => as_printed(self.topology, cells),
            _ => (matrix::of(self.topology, rows, cells), Vec::new()),
        };
        if !clipped.is_empty() {
            self.note_clipping(&format!("the affinity of {}", words::gpus(clipped)));
        }
        let lacks = |column: fn(&Row) -> bool| {
            let columns = || matrix.rows.iter().enumerate().filter(|(_, row)| column(row));
            matrix
                .gpus()
                .any(|(a, _)| columns().any(|(b, _)| a != b && matrix.labels[a][b].is_none()))
        };
        let has_gaps = match table {
            Table::Affinities => false,
            Table::Gpus => lacks(Row::is_gpu),
            Table::Nics => lacks(|row| !row.is_gpu()),
            _ => {
                matrix.labels.iter().flatten().filter(|label| label.is_none()).count()
                    > matrix.rows.len()
            }
        };
        if has_gaps {
            let text = if table == Table::Pcie && self.topology.snapshot.origin.inferred.is_some() {
                "the pasted matrix shows NVLink instead of the PCIe label for some pairs; their \
                 PCIe labels are shown as ?"
            } else {
                "the labels of some pairs are unknown; they are shown as ?"
            };
            self.unknowns.push(Unknown::gap("labels", text));
        }
        Reply::Table(table, matrix)
    }

    fn nodes(&mut self, nodes: Option<IdSet>) -> Result<IdSet, String> {
        let mut nodes = nodes.ok_or("that GPU's NUMA nodes are unknown")?;
        if clip(self.topology, &mut nodes) {
            self.note_clipping("the list");
        }
        Ok(nodes)
    }

    fn note_clipping(&mut self, what: &str) {
        let text = format!(
            "{what} is clipped to 15 characters, as in nvidia-smi; run `topo` without flags to \
             see all of it"
        );
        self.unknowns.push(Unknown::limit("affinity", text));
    }

    fn p2p(&mut self, capability: Capability) -> Reply {
        let topology = self.topology;
        let gpus = || topology.gpus().iter().filter(|gpu| !topology.state(gpu).is_lost());
        let (mut rows, mut all_known) = (Vec::new(), true);
        for from in gpus() {
            let mut row = Vec::new();
            for to in gpus() {
                let status = topology.p2p_status(capability, from, to).get();
                all_known &= status.is_some() || from == to;
                row.push(status.unwrap_or(P2pStatus::Unknown));
            }
            rows.push((from.number, row));
        }
        if !all_known {
            let text = "the peer-to-peer status of some pairs is unknown, because it comes from \
                NVML and NVML did not report it";
            self.unknowns.push(Unknown::gap("p2p", text));
        }
        Reply::P2p(rows)
    }
}

impl Table {
    pub(crate) fn has_nvlink(self) -> bool {
        matches!(self, Self::Matrix | Self::Gpus | Self::All)
    }
}

/// The index of a GPU's row, and the row.
fn row_of(matrix: &Matrix, gpu: usize) -> Result<(usize, &Row), String> {
    let found = matrix.gpus().find(|(_, row)| row.gpu_number() == Some(gpu));
    found.ok_or_else(|| format!("GPU{gpu} is lost: the driver cannot reach it"))
}
