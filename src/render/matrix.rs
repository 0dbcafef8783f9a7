//! The matrix for people, and as JSON.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::{Page, Span, Tone, key};
use crate::matrix::{Matrix, Row};
use crate::snapshot::{Fact, IdSet};
use crate::topology::Label;

/// Only the GPUs are columns, so that it stays narrow however many NICs there are.
pub(crate) fn page(matrix: &Matrix) -> Page {
    let gpus: Vec<usize> = matrix.gpus().map(|(column, _)| column).collect();
    let heading: Vec<&str> =
        [""].into_iter().chain(matrix.gpus().map(|(_, gpu)| gpu.name.as_str())).collect();
    let rows = matrix.rows.iter().enumerate().map(|(row, device)| {
        let cells = gpus
            .iter()
            .map(|&column| Tone::of_label(matrix.labels[row][column]).of(matrix.cell(row, column)));
        [Tone::Strong.of(&device.name)].into_iter().chain(cells).collect()
    });
    let mut page = Page::default();
    page.grid(&heading, rows).gap();

    let shown = matrix.labels.iter().flat_map(|row| gpus.iter().filter_map(|&column| row[column]));
    for label in shown.collect::<BTreeSet<Label>>().into_iter().rev() {
        page.item(
            Tone::of_label(Some(label)).of(format!("{:<5}", label.to_string())),
            label.meaning(),
        );
    }
    if matrix.has_gaps() {
        page.item("?    ", "unknown");
    }
    if !matrix.knows_nvlink && gpus.len() > 1 {
        page.gap().text(Tone::Caution.of("NVLink is unknown: these are PCIe labels only."));
    }
    page.gap().list(&["", "Device", "Bus ID", "NUMA", "CPUs"], matrix.rows.iter().map(device));
    page
}

fn device(row: &Row) -> Vec<Span> {
    let list = |list: &Fact<IdSet>| match list.known() {
        Some(list) if list.is_empty() => "none".into(),
        Some(list) => list.to_string(),
        None => "-".into(),
    };
    let own = row.gpu_numa_id.get().map(|id| format!(" (own {id})")).unwrap_or_default();
    vec![
        Tone::Strong.of(&row.name),
        row.description.as_deref().unwrap_or("-").into(),
        key(row.bus_id, &"-").into(),
        (list(&row.numa_nodes) + &own).into(),
        list(&row.cpus).into(),
    ]
}

pub(crate) fn json(matrix: &Matrix) -> Value {
    let keys = keys(matrix);
    let devices = keys.iter().zip(&matrix.rows).map(|(key, row)| {
        let device = json!({
            "name": row.name,
            "kind": if row.is_gpu() { "gpu" } else { "nic" },
            "description": row.description,
            "cpus": row.cpus,
            "numa_nodes": row.numa_nodes,
            "gpu_numa_id": row.gpu_numa_id,
        });
        (key.clone(), device)
    });
    let labels = keys.iter().zip(&matrix.labels).map(|(own, row)| {
        let others = keys.iter().zip(row).filter(|(other, _)| *other != own);
        (
            own.clone(),
            others
                .map(|(other, label)| (other.clone(), json!(label.map(|l| l.to_string()))))
                .collect(),
        )
    });
    let mut answer = json!({ "nvlink_known": matrix.knows_nvlink });
    answer["devices"] = devices.collect::<Map<String, Value>>().into();
    answer["labels"] = labels.collect::<Map<String, Value>>().into();
    answer
}

/// A second RDMA device on one function has its name after the bus id.
fn keys(matrix: &Matrix) -> Vec<String> {
    let mut taken = BTreeSet::new();
    let unique = |row: &Row| match key(row.bus_id, &row.name) {
        key if taken.insert(key.clone()) => key,
        key => format!("{key}/{}", row.description.as_ref().unwrap_or(&row.name)),
    };
    matrix.rows.iter().map(unique).collect()
}
