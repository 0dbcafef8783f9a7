//! Reads what follows a matrix: the labels that it explains, and the names of the NICs.

use std::collections::{BTreeMap, BTreeSet};

use super::words::{Words, is_numbered};
use crate::snapshot::Row;

/// The most words to search. A legend has only a few words for each device, and the rest is
/// unrelated text.
const MAX_WORDS: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Legend<'a> {
    /// The labels that it explains.
    keys: BTreeSet<&'a str>,
    /// What `NIC0` and the like stand for.
    names: BTreeMap<&'a str, &'a str>,
}

impl<'a> Legend<'a> {
    /// Reads the words before the offset `end`.
    pub(super) fn read(mut words: Words<'a>, end: usize) -> Self {
        let mut legend = Self::default();
        for _ in 0..MAX_WORDS {
            let Some(word) = words.next_if(|word| word.offset < end) else { break };
            if words.next_if(|next| next.text == "=").is_some() {
                legend.keys.insert(word.text);
            } else if let Some(key) = word.text.strip_suffix(':').filter(|key| is_key(key))
                && let Some(name) = words.next_if(|name| !name.starts_line())
                && is_name(name.text, words.peek().is_none_or(|next| next.starts_line()))
            {
                legend.names.entry(key).or_insert(name.text);
            }
        }
        legend
    }

    /// Whether the labels are explained, and this one is not among them.
    pub(super) fn lacks(&self, label: &str) -> bool {
        self.keys.contains("PIX") && !self.keys.contains(label)
    }

    /// Names the NICs. Older drivers start a NIC's row with its name. Newer ones start it with a
    /// number such as `NIC0`, and give the name in the legend.
    pub(super) fn name_nics(&self, rows: &mut [Row]) {
        let mut taken = BTreeSet::new();
        for (number, row) in rows.iter_mut().filter(|row| !row.is_gpu()).enumerate() {
            if !is_key(&row.name) {
                row.description = Some(std::mem::replace(&mut row.name, format!("NIC{number}")));
            } else if let Some(&name) = self.names.get(row.name.as_str())
                // A duplicate name has been truncated, for example `mlx5_10` to `mlx5_1`.
                && taken.insert((row.name.starts_with("NIC"), name))
            {
                row.description = Some(name.into());
            }
        }
    }
}

fn is_key(word: &str) -> bool {
    is_numbered(word, "NIC") || is_numbered(word, "DD")
}

/// Whether a word can be the name of an RDMA device. Some drivers print pieces of the heading
/// instead of the name. udev can assign any name, but if more words follow on the line, the name
/// must look like one that the kernel assigns.
fn is_name(word: &str, ends_line: bool) -> bool {
    let well_formed = word.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:".contains(c))
        && word.ends_with(|c: char| c.is_ascii_alphanumeric());
    let is_scrap = "CPU Affinity NUMA Affinity GPU NUMA ID".contains(word)
        || is_numbered(word, "GPU")
        || is_key(word);
    let is_usual = word.starts_with(|c: char| c.is_ascii_lowercase())
        && word.contains(|c: char| c.is_ascii_digit());
    well_formed && !is_scrap && (ends_line || is_usual)
}
