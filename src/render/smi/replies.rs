//! The output of the flags other than `-m` and `-mp`.

use std::fmt::Write;

use super::{LEGEND, PLAIN, UNDERLINE, fixed_width, gpu_numa_id, legend, matrix, nodes};
use crate::answers::query::{Reply, Table};
use crate::snapshot::{Matrix, P2pStatus};

/// The wording of each level, for `-n` and for `-p`.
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

/// `-p2p`. The statuses on the diagonal are ignored.
fn p2p(rows: &[(usize, Vec<P2pStatus>)]) -> String {
    let names = itertools::join(rows.iter().map(|(gpu, _)| format!("GPU{gpu}\t")), "");
    let mut text = format!(" \t{UNDERLINE}{names}{PLAIN}\n");
    for (own, (gpu, row)) in rows.iter().enumerate() {
        let _ = write!(text, " GPU{gpu}\t");
        for (peer, status) in row.iter().enumerate() {
            let code = P2pStatus::CODES.iter().find(|code| code.0 == *status && peer != own);
            let _ = write!(text, "{}\t", code.map_or("X", |code| code.1));
        }
        text.push('\n');
    }
    text += "\nLegend:\n\n  X    = Self\n";
    for (status, code, meaning) in P2pStatus::CODES {
        // Driver 580 prints DR in cells, and leaves it out of the legend.
        if status != P2pStatus::DisabledByRegkey {
            let _ = writeln!(text, "  {code:<4} = {meaning}");
        }
    }
    text
}
