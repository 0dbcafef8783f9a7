//! The flags of `nvidia-smi topo`.

use clap::Args;
use itertools::Itertools;

use super::source::Source;
use super::status::{CliError, Result, Status};
use super::{output, values};
use crate::answers::matrix;
use crate::answers::query::{Query, Replies, Table};
use crate::probe::{Depth, Scope};
use crate::render;
use crate::snapshot::{self, Capability};
use crate::topology::{Device, Topology};

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Flags of `nvidia-smi topo`, which print the same output as it does")]
#[command(group = clap::ArgGroup::new("query").multiple(true))]
pub(super) struct SmiFlags {
    /// Show the matrix of connections between GPUs and NICs
    #[arg(short, long, group = "query")]
    matrix: bool,
    /// (-mp) Show the matrix with PCIe connections only, ignoring NVLink
    #[arg(long = "matrix_pci", group = "query")]
    matrix_pci: bool,
    /// (-nvme) Show the matrix of GPUs and NVMe disks
    #[arg(long = "matrix_nvme", group = "query")]
    matrix_nvme: bool,
    /// (-gpu) Show the matrix of GPUs only
    #[arg(long, group = "query")]
    gpu: bool,
    /// (-nic) Show the matrix of connections from GPUs to NICs
    #[arg(long, group = "query")]
    nic: bool,
    /// (-cpu) Show the CPUs and NUMA nodes near each GPU
    #[arg(long, group = "query")]
    cpu_affinity: bool,
    /// (-all) Show the matrix of GPUs, NICs and NVMe disks
    #[arg(long, group = "query")]
    all_devices: bool,
    /// (-p2p) Show the driver's peer-to-peer status for one capability: r (read), w (write), n
    /// (NVLink), a (atomics) or p (PCIe)
    #[arg(long, value_name = "CAPABILITY", group = "query", overrides_with = "p2pstatus", value_parser = values::capability)]
    p2pstatus: Option<Capability>,
    /// List the GPUs that are near this CPU
    #[arg(short, long, group = "query", allow_negative_numbers = true)]
    cpu: Option<i64>,
    /// List the GPUs that are at most this far from the GPU given with -i: 0 same board, 1 PIX, 2
    /// PXB, 3 PHB, 4 NODE, 5 SYS
    #[arg(short, long = "nearest_gpus", value_name = "LEVEL", group = "query", value_parser = clap::value_parser!(u8).range(0..=5))]
    nearest_gpus: Option<u8>,
    /// Show how the two GPUs given with -i are connected over PCIe
    #[arg(short = 'p', long = "gpu_path", group = "query")]
    gpu_path: bool,
    /// Show the NUMA nodes of the CPUs near the GPU given with -i
    #[arg(short = 'C', long = "get-numa-id-of-nearby-cpu", group = "query")]
    nearby_cpu: bool,
    /// Show the NUMA nodes of the memory near the GPU given with -i
    #[arg(short = 'M', long = "get-numa-id-of-nearby-mem", group = "query")]
    nearby_memory: bool,
    /// (-gnid) Show the NUMA node that represents the memory of the GPU given with -i
    #[arg(long, group = "query")]
    gpu_numa_id: bool,
    /// The GPUs to ask about: indices, bus ids or UUIDs, separated by commas
    #[arg(short, long, value_name = "GPUS", value_delimiter = ',')]
    id: Vec<String>,
}

pub(super) fn run(source: &Source, flags: &SmiFlags) -> Result {
    let (wanted, tables) = (flags.gpus_wanted()?, flags.tables());
    let scope = Scope {
        nvlinks: tables.iter().any(|table| table.has_nvlink()),
        disks: flags.matrix_nvme || flags.all_devices,
        nic_details: flags.nic || flags.all_devices,
        p2p: Vec::from_iter(flags.p2pstatus),
        ..Scope::of(Depth::Labels)
    };
    let snapshot = source.snapshot(&scope)?;
    let topology = Topology::new(&snapshot)?;
    // These flags print the rows of the NICs too, so a pasted matrix must be complete.
    if flags.matrix || snapshot.origin.inferred.is_some() && (flags.matrix_pci || flags.all_devices)
    {
        let whole = matrix::pasted(&topology).whole();
        whole.map_err(|cause| CliError::usage(format!("{}, {cause}", source.title())))?;
    }
    if flags.matrix && snapshot.origin.sources.items() == [snapshot::Source::SmiP2p] {
        return Err(CliError::usage(
            "the input is the table of `topo -p2p`, but -m needs the matrix of `topo -m`",
        ));
    }
    let gpus: Vec<&Device> =
        flags.id.iter().map(|name| Device::find(topology.gpus(), name)).try_collect()?;
    let gpus = gpus.into_iter().map(|gpu| gpu.number).dedup().collect_vec();
    if gpus.len() != wanted {
        return Err(CliError::usage(if wanted == 2 {
            "-p needs -i with two different GPUs, such as -i 0,1"
        } else {
            "-n, -C, -M and -gnid need -i with one GPU, such as -i 0"
        }));
    }

    let answer = Replies::new(&topology, &flags.queries(&gpus)).map_err(CliError::unanswered)?;
    output::warn_of_unknowns(&answer);
    output::print(answer.replies.iter().map(render::smi::reply).join(""))?;
    Ok(Status::of(&answer))
}

impl SmiFlags {
    /// How many GPUs `-i` must name.
    fn gpus_wanted(&self) -> Result<usize> {
        let one = self.nearest_gpus.is_some()
            || self.nearby_cpu
            || self.nearby_memory
            || self.gpu_numa_id;
        match (one, self.gpu_path) {
            (true, true) => Err(CliError::usage(
                "-p takes two GPUs and the other flags take one; run them as separate commands",
            )),
            (true, false) => Ok(1),
            (false, true) => Ok(2),
            (false, false) if self.id.is_empty() => Ok(0),
            (false, false) => {
                Err(CliError::usage("-i can only be used with -n, -p, -C, -M or -gnid"))
            }
        }
    }

    /// Several flags are answered in nvidia-smi's order, not in the order given.
    fn queries(&self, gpus: &[usize]) -> Vec<Query> {
        let queries = [
            self.nearest_gpus.map(|level| Query::Nearest { gpu: gpus[0], level: level.into() }),
            self.gpu_path.then(|| Query::Path(gpus[0], gpus[1])),
            self.cpu.map(Query::NearCpu),
            self.p2pstatus.map(Query::P2p),
            self.nearby_cpu.then(|| Query::CpuNodes(gpus[0])),
            self.nearby_memory.then(|| Query::MemoryNodes(gpus[0])),
            self.gpu_numa_id.then(|| Query::GpuNumaId(gpus[0])),
        ];
        queries.into_iter().flatten().chain(self.tables().into_iter().map(Query::Table)).collect()
    }

    fn tables(&self) -> Vec<Table> {
        let tables = [
            self.matrix.then_some(Table::Matrix),
            self.matrix_pci.then_some(Table::Pcie),
            self.matrix_nvme.then_some(Table::Disks),
            self.cpu_affinity.then_some(Table::Affinities),
            self.gpu.then_some(Table::Gpus),
            self.nic.then_some(Table::Nics),
            self.all_devices.then_some(Table::All),
        ];
        tables.into_iter().flatten().collect()
    }
}
