//! `-gpu`, `-nic`, `-cpu` and `-all`, which drivers after 595 print in columns of fixed width.
//!
//! The layout of the matrices follows one published output of `-all`. The rest follows nvidia-smi's
//! manual, and has not been compared with real output.

use itertools::Itertools;

use super::{LEGEND, NVLINK_LEGEND, gpu_numa_id};
use crate::render::printable;
use crate::snapshot::{Fact, IdSet, Matrix, Row};

/// The minimum width of a column, with the space after it.
const WIDTH: usize = 6;

pub(super) fn gpus(matrix: &Matrix) -> String {
    labels(matrix, Row::is_gpu, Row::is_gpu) + LEGEND + NVLINK_LEGEND
}

pub(super) fn nics(matrix: &Matrix) -> String {
    labels(matrix, Row::is_gpu, is_nic) + LEGEND + &legend(matrix, "NIC", is_nic)
}

pub(super) fn all(matrix: &Matrix) -> String {
    let legends = legend(matrix, "NIC", is_nic) + &legend(matrix, "NVMe", Row::is_disk);
    labels(matrix, |_| true, |_| true) + LEGEND + NVLINK_LEGEND + &legends
}

pub(super) fn affinities(matrix: &Matrix) -> String {
    let list = |list: &Fact<IdSet>| match list.known() {
        Some(list) if !list.is_empty() => list.to_string(),
        _ => "N/A".into(),
    };
    let heading = ["", "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"].map(String::from).into();
    let rows = matrix.gpus().map(|(_, gpu)| {
        let id = gpu_numa_id(gpu.gpu_numa_id.get());
        vec![gpu.name.clone(), list(&gpu.cpus), list(&gpu.numa_nodes), id]
    });
    let rows = [heading].into_iter().chain(rows).collect_vec();
    let widest = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths = [0, 1, 2, 3].map(|column| widest(column) + 2);
    rows.into_iter().map(|row| line(row.into_iter().zip(widths))).collect()
}

fn is_nic(row: &Row) -> bool {
    !row.is_gpu() && !row.is_disk()
}

fn labels(matrix: &Matrix, in_rows: fn(&Row) -> bool, in_columns: fn(&Row) -> bool) -> String {
    let columns = matrix.rows.iter().positions(in_columns).collect_vec();
    let width = matrix.rows.iter().map(|row| row.name.len() + 1).fold(WIDTH, usize::max);
    let row = |name: &str, cell: &dyn Fn(usize) -> String| {
        let cells = [printable(name)].into_iter().chain(columns.iter().map(|&column| cell(column)));
        line(cells.map(|cell| (cell, width)))
    };
    let mut text = row("", &|column| printable(&matrix.rows[column].name));
    for own in matrix.rows.iter().positions(in_rows) {
        text += &row(&matrix.rows[own].name, &|column| matrix.cell(own, column));
    }
    text
}

fn line(cells: impl Iterator<Item = (String, usize)>) -> String {
    let padded = cells.map(|(cell, width)| format!("{cell:width$}")).join("");
    format!("{}\n", padded.trim_end())
}

fn legend(matrix: &Matrix, kind: &str, listed: fn(&Row) -> bool) -> String {
    let mut lines = String::new();
    for row in matrix.rows.iter().filter(|row| listed(row)) {
        let Some(name) = &row.description else { continue };
        let address = row.bus_id().map(|id| id.to_string());
        let details = [("netdev", &row.interface), ("PCI", &address), ("slot", &row.slot)];
        let details = details
            .iter()
            .filter_map(|(key, value)| Some(format!("  {key}: {}", value.as_ref()?)))
            .join("");
        lines += &printable(&format!("  {:<5} {name}{details}", format!("{}:", row.name)));
        lines.push('\n');
    }
    if lines.is_empty() { lines } else { format!("\n{kind} Legend:\n\n{lines}") }
}
