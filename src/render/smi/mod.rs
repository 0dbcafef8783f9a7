//! The bytes that `nvidia-smi topo` 580 prints. Scripts parse this text, so it keeps the original's
//! wording, including its mistakes.

mod fixed_width;
mod replies;

use std::fmt::Write;

pub(crate) use replies::reply;

use super::printable;
use crate::answers::matrix::{Cells, as_printed};
use crate::snapshot::{IdSet, Matrix};
use crate::topology::Topology;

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

const UNDERLINE: &str = "\x1b[4m";

const PLAIN: &str = "\x1b[0m";

/// The bytes of `nvidia-smi topo -m`, including its truncated CPU lists. An unknown label is `?`.
///
/// ```
/// use gpu_topo::{Snapshot, Topology};
///
/// let snapshot = Snapshot::example("cube-mesh")?;
/// assert!(gpu_topo::smi_matrix(&Topology::new(&snapshot)?).contains("GPU0\t X \tNV1\tNV1\tNV2"));
/// # Ok::<(), gpu_topo::Error>(())
/// ```
pub fn smi_matrix(topology: &Topology<'_>) -> String {
    matrix(&as_printed(topology, Cells::ByRow).0, true)
}

/// The output of `-m`, or of `-mp` if `nvlink` is false.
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
