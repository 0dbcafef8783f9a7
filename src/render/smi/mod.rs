//! The bytes that `nvidia-smi topo` 580 prints. The wording, slips included, is a format.

mod fixed_width;

use std::fmt::Write;

use super::printable;
use crate::answers::query::{Reply, Table};
use crate::snapshot::Matrix;
use crate::snapshot::{IdSet, P2pStatus};

const UNDERLINE: &str = "\x1b[4m";
const PLAIN: &str = "\x1b[0m";

const LEGEND: &str = "
Legend:

  X    = Self
  SYS  = Connection traversing PCIe as well as the SMP interconnect between NUMA nodes (e.g., QPI/UPI)
  NODE = Connection traversing PCIe as well as the interconnect between PCIe Host Bridges within a NUMA node
  PHB  = Connection traversing PCIe as well as a PCIe Host Bridge (typically the CPU)
  PXB  = Connection traversing multiple PCIe bridges (without traversing the PCIe Host Bridge)
  PIX  = Connection traversing at most a single PCIe bridge
";
const NVLINK_LEGEND: &str = "  NV#  = Connection traversing a bonded set of # NVLinks\n";

/// The levels of `-n` and `-p`, as each words them.
const LEVELS: [(&str, &str); 6] = [
    ("by way of an single on-board PCIe switch", "an on-board PCIe switch"),
    ("by way of a single PCIe switch", "a single PCIe switch"),
    ("by way of potentially multiple PCIe switches", "multiple PCIe switches"),
    ("by the same PCIe host bridge", "a PCIe host bridge"),
    (
        "by way of an on-CPU interconnect between PCIe host bridges",
        "an on-CPU interconnect between PCIe host bridges",
    ),
    (
        "by way of an SMP interconnect link between NUMA nodes",
        "an SMP interconnect link between NUMA nodes",
    ),
];

pub(crate) fn reply(reply: &Reply) -> String {
    match reply {
        Reply::Nearest { gpu, level, others } => nearest(*gpu, *level, others),
        Reply::Path { gpus: [a, b], level } => {
            format!("Device {a} is connected to device {b} by way of {}.\n\n", LEVELS[*level].1)
        }
        Reply::NearCpu { cpu, gpus } => near_cpu(*cpu, gpus),
        Reply::P2p(rows) => p2p(rows),
        Reply::CpuNodes(list) => format!("NUMA IDs of closest CPU: {}\n", nodes(Some(list))),
        Reply::MemoryNodes(list) => format!("NUMA IDs of closest memory: {}\n", nodes(Some(list))),
        Reply::GpuNumaId(id) => gpu_numa_id(*id) + "\n",
        Reply::Table(Table::Matrix, devices) => matrix(devices, true),
        Reply::Table(Table::Pcie, devices) => matrix(devices, false),
        Reply::Table(Table::Disks, devices) => disks(devices),
        Reply::Table(Table::Gpus, devices) => fixed_width::gpus(devices),
        Reply::Table(Table::Nics, devices) => fixed_width::nics(devices),
        Reply::Table(Table::Affinities, devices) => fixed_width::affinities(devices),
        Reply::Table(Table::All, devices) => fixed_width::all(devices),
    }
}

/// `-m`, or without `nvlink`, `-mp`.
pub(crate) fn matrix(matrix: &Matrix, nvlink: bool) -> String {
    let names = itertools::join(matrix.rows.iter().map(|row| printable(&row.name)), "\t");
    let mut text =
        format!("\t{UNDERLINE}{names}\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID{PLAIN}\n");
    for (index, row) in matrix.rows.iter().enumerate() {
        text += &printable(&row.name);
        for column in 0..matrix.rows.len() {
            text.push('\t');
            text += &if column == index { " X ".into() } else { matrix.cell(index, column) };
        }
        let _ = if row.is_gpu() {
            let cpus = row.cpus.known().map(IdSet::to_string).unwrap_or_default();
            writeln!(
                text,
                "\t{cpus}\t{}\t\t{}",
                nodes(row.numa_nodes.known()),
                gpu_numa_id(row.gpu_numa_id.get())
            )
        } else {
            writeln!(text, "\t\t\t\t")
        };
    }
    text + LEGEND + if nvlink { NVLINK_LEGEND } else { "" } + &legend(matrix, "NIC")
}

/// `-nvme`.
fn disks(matrix: &Matrix) -> String {
    let disks = || matrix.rows.iter().enumerate().filter(|(_, row)| !row.is_gpu());
    let names = itertools::join(disks().map(|(_, disk)| format!("{}\t", disk.name)), "");
    let mut text = format!("\t{UNDERLINE}{names}{PLAIN}\n");
    for (row, gpu) in matrix.gpus() {
        let cells = itertools::join(disks().map(|(column, _)| matrix.cell(row, column) + "\t"), "");
        let _ = writeln!(text, "{}\t{cells}", gpu.name);
    }
    text + LEGEND + &legend(matrix, "NVMe")
}

fn legend(matrix: &Matrix, kind: &str) -> String {
    let named = matrix.rows.iter().filter(|row| !row.is_gpu()).filter_map(|row| {
        Some(format!("  {}: {}\n", row.name, printable(row.description.as_ref()?)))
    });
    match itertools::join(named, "") {
        lines if lines.is_empty() => lines,
        lines => format!("\n{kind} Legend:\n\n{lines}\n"),
    }
}

fn nodes(list: Option<&IdSet>) -> String {
    list.filter(|list| !list.is_empty()).map_or("\tN/A".into(), IdSet::to_string)
}

fn gpu_numa_id(id: Option<u32>) -> String {
    id.map_or("N/A".into(), |id| id.to_string())
}

/// `-c`.
fn near_cpu(cpu: i64, gpus: &[usize]) -> String {
    match gpus {
        [] => format!("No GPUs were found to have an affinity with CPU {cpu}.\n\n"),
        _ => format!(
            "The GPUs that have an affinity with CPU {cpu} are:\n{}\n\n",
            itertools::join(gpus, ", ")
        ),
    }
}

/// `-n`.
fn nearest(gpu: usize, level: usize, others: &[usize]) -> String {
    let way = LEVELS[level].0;
    match others {
        [] => format!("Device {gpu} is not connected to other devices {way}.\n\n"),
        _ => format!(
            "Device {gpu} is connected {way} to device(s): {}\n\n",
            itertools::join(others, ", ")
        ),
    }
}

/// `-p2p`. The diagonal is not looked at.
fn p2p(rows: &[(usize, Vec<P2pStatus>)]) -> String {
    const CODES: [(P2pStatus, &str, &str); 7] = [
        (P2pStatus::Ok, "OK", "Status Ok"),
        (P2pStatus::ChipsetNotSupported, "CNS", "Chipset not supported"),
        (P2pStatus::GpuNotSupported, "GNS", "GPU not supported"),
        (P2pStatus::TopologyNotSupported, "TNS", "Topology not supported"),
        (P2pStatus::NotSupported, "NS", "Not supported"),
        (P2pStatus::DisabledByRegkey, "DR", "Disabled by regkey"),
        (P2pStatus::Unknown, "U", "Unknown"),
    ];
    let names = itertools::join(rows.iter().map(|(gpu, _)| format!("GPU{gpu}\t")), "");
    let mut text = format!(" \t{UNDERLINE}{names}{PLAIN}\n");
    for (own, (gpu, row)) in rows.iter().enumerate() {
        let _ = write!(text, " GPU{gpu}\t");
        for (peer, status) in row.iter().enumerate() {
            let code = CODES.iter().find(|code| code.0 == *status && peer != own);
            let _ = write!(text, "{}\t", code.map_or("X", |code| code.1));
        }
        text.push('\n');
    }
    text += "\nLegend:\n\n  X    = Self\n";
    for (status, code, meaning) in CODES {
        // Driver 580 prints DR in cells, and leaves it out of the legend.
        if status != P2pStatus::DisabledByRegkey {
            let _ = writeln!(text, "  {code:<4} = {meaning}");
        }
    }
    text
}
