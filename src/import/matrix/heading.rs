//! Reads the line above a matrix.

use derive_more::Display;
use itertools::Itertools;

use super::words::{Word, numbered};

/// The devices and columns that a heading names. Both are empty if there is no heading.
#[derive(Default)]
pub(super) struct Heading {
    pub(super) devices: Vec<String>,
    /// The columns after the labels, from the left.
    pub(super) columns: Vec<Column>,
}

/// A column after the labels.
#[derive(Clone, Copy, Debug, PartialEq, Display)]
pub(super) enum Column {
    #[display("CPU Affinity")]
    Cpus,
    #[display("NUMA Affinity")]
    NumaNodes,
    #[display("GPU NUMA ID")]
    GpuNumaId,
}

impl Column {
    /// All the columns, in order. Newer drivers added each one on the right.
    pub(super) const ALL: [Self; 3] = [Self::Cpus, Self::NumaNodes, Self::GpuNumaId];
}

impl Heading {
    /// Reads the heading. It starts at the last earlier occurrence of the first row's name, and
    /// ends at that row, which has `size` cells.
    pub(super) fn above(text: &str, first: Word<'_>, size: usize) -> Self {
        let reach = first.offset.saturating_sub(512 + 64 * size);
        let from = (reach..first.offset).find(|&index| text.is_char_boundary(index));
        let before = &text[from.unwrap_or(first.offset)..first.offset];
        let mentions = before.rmatch_indices(first.text).map(|(start, _)| &before[start..]);
        let mut whole = mentions.filter(|rest| numbered(rest, "GPU") == Some(first.text.len()));
        whole.next().map_or_else(Self::default, |heading| Self {
            devices: devices_in(heading),
            columns: columns_in(heading),
        })
    }
}

/// The devices that a heading names, even with its tabs lost.
fn devices_in(heading: &str) -> Vec<String> {
    let names = ["GPU", "NIC", "mlx"].into_iter().flat_map(|kind| {
        heading.match_indices(kind).filter_map(move |(start, _)| {
            let name = &heading[start..];
            let length = numbered(name, kind)?;
            let port = numbered(&name[length..], "_").unwrap_or(0);
            Some((start, &name[..length + port]))
        })
    });
    names.sorted().map(|(_, name)| name).unique().map(String::from).collect()
}

/// The columns that a heading has, however it was shortened or wrapped.
fn columns_in(heading: &str) -> Vec<Column> {
    let letters = heading.chars().filter(char::is_ascii_alphanumeric);
    let heading = letters.collect::<String>().to_ascii_uppercase();
    let mut columns = Vec::new();
    for start in 0..heading.len() {
        let (before, rest) = heading.split_at(start);
        let column = if rest.starts_with("CPU") {
            Column::Cpus
        } else if !rest.starts_with("NUMA") {
            continue;
        } else if before.ends_with("GPU") || columns.contains(&Column::NumaNodes) {
            Column::GpuNumaId
        } else {
            Column::NumaNodes
        };
        if !columns.contains(&column) {
            columns.push(column);
        }
    }
    columns
}
