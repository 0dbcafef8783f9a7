//! The matrix for people, and as JSON.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::{Export, Page, Span, Tone, key};
use crate::answers::views::Overview;
use crate::render::pages::page::briefly;
use crate::snapshot::{Fact, IdSet, Label, Labels, Matrix, Row};
use crate::util::json::Object;
use crate::util::words;

impl Export for Overview<'_> {
    /// Only the GPUs are columns, so that it stays narrow however many NICs there are.
    fn page(&self) -> Page {
        let matrix = &self.matrix;
        let gpus = matrix.gpus().map(|(column, _)| column).collect_vec();
        let heading = [""].into_iter().chain(matrix.gpus().map(|(_, gpu)| gpu.name.as_str()));
        let rows = matrix.rows.iter().enumerate().map(|(row, device)| {
            let cells = gpus.iter().map(|&column| self.cell(row, column));
            [Tone::Strong.of(&device.name)].into_iter().chain(cells).collect()
        });
        let mut page = Page::default();
        page.grid(&heading.collect_vec(), rows).gap();
        self.add_legend(&mut page, &gpus);

        if !matrix.knows_nvlink && gpus.len() > 1 {
            page.gap().text(
                Tone::Caution
                    .of("The NVLink connections are unknown, so these labels describe PCIe only."),
            );
        }
        let short = self.short_of_links();
        if !short.is_empty() {
            let each = short.iter().map(|(gpu, own, peer)| {
                format!("{gpu} has {own} links up while its peer has {peer}")
            });
            let rest = format!(
                "{}. Each cell shows the number of links that the pair can use.",
                words::some(each, 8)
            );
            page.gap().lead(Tone::Caution.of("NVLinks are down:"), rest);
        }
        let heading = ["", "Device", "Bus ID", "NUMA", "CPUs"];
        page.gap().sparse_list(&heading, devices(matrix));
        page
    }

    fn json(&self) -> Object {
        let (matrix, keys) = (&self.matrix, keys(&self.matrix));
        let devices = keys.iter().zip(&matrix.rows).map(|(key, row)| {
            let device = json!({
                "name": row.name,
                "kind": if row.is_gpu() { "gpu" } else { "nic" },
                "description": row.description,
                "cpus": row.cpus,
                "numa_nodes": row.numa_nodes,
                "gpu_numa_id": row.gpu_numa_id,
            });
            (key, device)
        });
        let others = |row: usize| keys.iter().enumerate().filter(move |&(column, _)| column != row);
        let labels = |row: usize| -> Map<String, Value> {
            let label = |column: usize| matrix.labels[row][column].map(|label| label.to_string());
            others(row).map(|(column, key)| (key.clone(), label(column).into())).collect()
        };
        let possible = |row: usize| -> Map<String, Value> {
            let list = |labels: Labels| labels.iter().map(|label| label.to_string()).collect();
            let open = |(column, key): (usize, &String)| {
                Some((key.clone(), list(self.possible(row, column)?)))
            };
            others(row).filter_map(open).collect()
        };
        let rows = || keys.iter().enumerate();
        let possible = rows().map(|(row, key)| (key, possible(row)));
        Object::default()
            .with("nvlink_known", matrix.knows_nvlink)
            .with_map("devices", devices)
            .with_map("labels", rows().map(|(row, key)| (key, labels(row))))
            .with_map("possible_labels", possible.filter(|(_, open)| !open.is_empty()))
    }
}

impl Overview<'_> {
    fn cell(&self, row: usize, column: usize) -> Span {
        match self.possible(row, column) {
            Some(labels) => Tone::Faint.of(briefly(labels.iter())),
            None => {
                Tone::of_label(self.matrix.labels[row][column]).of(self.matrix.cell(row, column))
            }
        }
    }

    fn add_legend(&self, page: &mut Page, columns: &[usize]) {
        let (mut shown, mut open, mut unknown) = (BTreeSet::<Label>::new(), BTreeSet::new(), false);
        for (row, labels) in self.matrix.labels.iter().enumerate() {
            for &column in columns.iter().filter(|&&column| column != row) {
                let possible = self.possible(row, column);
                shown.extend(
                    labels[column].into_iter().chain(possible.into_iter().flat_map(Labels::iter)),
                );
                open.extend(possible);
                unknown |= labels[column].is_none() && possible.is_none();
            }
        }
        for label in shown.into_iter().rev() {
            let name = format!("{:<5}", label.to_string());
            page.item(Tone::of_label(Some(label)).of(name), label.meaning());
        }
        for labels in open {
            let which = if labels.iter().count() > 2 {
                "any label in this range"
            } else {
                "one of these two labels"
            };
            page.item(
                Tone::Faint.of(briefly(labels.iter()) + " "),
                format!("{which}; the input does not show which"),
            );
        }
        if unknown {
            page.item("?    ", "unknown");
        }
    }
}

/// The rows of the device table. A long list of CPUs is printed once, and later rows refer to it.
fn devices(matrix: &Matrix) -> Vec<Vec<Span>> {
    const MOST_RANGES_REPEATED: usize = 4;
    let mut first_with: BTreeMap<&[(u32, u32)], &str> = BTreeMap::new();
    let mut rows = Vec::new();
    for row in &matrix.rows {
        let cpus = row.cpus.known().map_or(&[][..], IdSet::ranges);
        let first = *first_with.entry(cpus).or_insert(&row.name);
        let is_repeated = first != row.name && cpus.len() > MOST_RANGES_REPEATED;
        rows.push(device(row, is_repeated.then_some(first)));
    }
    rows
}

fn device(row: &Row, same_cpus: Option<&str>) -> Vec<Span> {
    let list = |list: &Fact<IdSet>| match list.known() {
        Some(list) if list.is_empty() => "none".into(),
        Some(list) => list.to_string(),
        None => "-".into(),
    };
    let own = row.gpu_numa_id.get().map(|id| format!(" (GPU memory: {id})")).unwrap_or_default();
    vec![
        Tone::Strong.of(&row.name),
        row.description.as_deref().unwrap_or("-").into(),
        key(row.bus_id(), &"-").into(),
        (list(&row.numa_nodes) + &own).into(),
        same_cpus.map_or(list(&row.cpus), |other| format!("same as {other}")).into(),
    ]
}

/// The JSON key of each row. A second RDMA device on the same PCI function gets its name appended
/// to the bus id.
fn keys(matrix: &Matrix) -> Vec<String> {
    let mut taken = BTreeSet::new();
    let unique = |row: &Row| match key(row.bus_id(), &row.name) {
        key if taken.insert(key.clone()) => key,
        key => format!("{key}/{}", row.description.as_ref().unwrap_or(&row.name)),
    };
    matrix.rows.iter().map(unique).collect()
}
