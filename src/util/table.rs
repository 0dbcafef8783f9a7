//! Reads the tables in `data`, whose cells are separated by tabs.

use itertools::Itertools;

/// The rows of a table, without its comments.
pub(crate) fn rows<const N: usize>(table: &str) -> impl Iterator<Item = [&str; N]> {
    let rows = table.lines().filter(|row| !row.starts_with('#'));
    rows.map(|row| row.split('\t').collect_array().expect("a test reads every row"))
}

/// A cell, unless it is `-`.
pub(crate) fn cell(text: &str) -> Option<&str> {
    (text != "-").then_some(text)
}
