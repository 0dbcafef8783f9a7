//! Reads the tables of `nvidia-smi topo -p2p`.

use std::collections::BTreeMap;

use crate::import::matrix::words::{Word, Words, is_numbered};
use crate::import::{build, parts};
use crate::snapshot::{Capability, Fact, FunctionId, Gpu, P2pStatus, Snapshot, Source};

/// A GPU's number, and its cells. The cell on the diagonal is `None`.
struct Row {
    gpu: u32,
    cells: Vec<Option<P2pStatus>>,
}

/// Reads every table in a cleaned text.
pub(in crate::import) fn read(text: &str) -> Option<Snapshot> {
    let mut snapshot = build::blank(Source::SmiP2p);
    let mut gpus: BTreeMap<u32, Gpu> = BTreeMap::new();
    let mut named: BTreeMap<Capability, Vec<_>> = BTreeMap::new();
    for (asked, rows) in tables(text) {
        let is_in_place = |(index, row): (usize, &Row)| {
            row.cells.len() == rows.len() && row.cells[index].is_none()
        };
        if !rows.iter().enumerate().all(is_in_place) {
            let doubt = "a table of `topo -p2p` is cut off or not square, so it is ignored";
            snapshot.origin.doubts.push(doubt.into());
            continue;
        }
        let cells: Vec<_> = rows.iter().map(|row| row.cells.clone()).collect();
        if asked.is_some_and(|asked| *named.entry(asked).or_insert(cells.clone()) != cells) {
            let doubt = "two tables from the same `topo -p2p` command differ (they may be from \
                different machines or times)";
            snapshot.origin.doubts.push(doubt.into());
        }
        let capability = asked.unwrap_or(Capability::Read);
        if gpus.values().any(|gpu| gpu.p2p.contains_key(&capability)) {
            let warning = "several `topo -p2p` tables may be for the same capability, so only the \
                first was read";
            snapshot.warnings.push(warning.into());
            continue;
        }
        if asked.is_none() {
            let warning = "a `topo -p2p` table has no command line before it, so it is assumed to \
                be from `-p2p r` (reads)";
            snapshot.warnings.push(warning.into());
        }
        for row in &rows {
            let cells = rows.iter().zip(&row.cells);
            let statuses =
                cells.filter_map(|(peer, &cell)| Some((FunctionId::Gpu(peer.gpu), cell?)));
            let gpu = gpus.entry(row.gpu).or_insert_with(|| parts::numbered_gpu(row.gpu));
            gpu.p2p.insert(capability, Fact::Known(statuses.collect()));
        }
    }
    if !gpus.is_empty() {
        snapshot.gpus = Fact::Known(gpus.into_values().collect());
    } else if snapshot.origin.doubts.is_empty() {
        return None;
    }
    Some(snapshot)
}

/// The rows of each table, with the capability of the command before it.
fn tables(text: &str) -> Vec<(Option<Capability>, Vec<Row>)> {
    let (mut tables, mut asked) = (Vec::new(), None);
    let mut words = Words::new(text);
    while let Some(word) = words.next() {
        if let Some(("-p2p" | "--p2pstatus", value)) = word.text.split_once('=') {
            asked = capability(value);
        } else if matches!(word.text, "-p2p" | "--p2pstatus") {
            asked = words.peek().and_then(|value| capability(value.text));
        } else if let Some(row) = row(word, &mut words) {
            match tables.last_mut() {
                Some((_, rows)) if row.cells[0].is_some() => Vec::push(rows, row),
                _ => tables.push((asked.take(), vec![row])),
            }
        }
    }
    tables
}

fn row(name: Word<'_>, words: &mut Words<'_>) -> Option<Row> {
    if !is_numbered(name.text, "GPU") {
        return None;
    }
    let gpu = name.text.strip_prefix("GPU")?.parse().ok()?;
    let is_cell = |word: &Word<'_>| word.text == "X" || P2pStatus::of_code(word.text).is_some();
    let cells: Vec<_> = std::iter::from_fn(|| words.next_if(is_cell))
        .map(|cell| P2pStatus::of_code(cell.text))
        .collect();
    cells.iter().any(Option::is_some).then_some(Row { gpu, cells })
}

/// The capability that the word after `-p2p` names. Prose such as "-p2p and" gives `None`.
fn capability(value: &str) -> Option<Capability> {
    let is_letters = value.len() <= 9 && value.chars().all(|letter| "rwnap,".contains(letter));
    if !is_letters && !["read", "write", "nvlink", "atomics", "pcie"].contains(&value) {
        return None;
    }
    Capability::named_by(value)
}

impl Capability {
    /// The capability that `-p2p` selects for a word. nvidia-smi reads only the first letter, so
    /// `read` and `r,w` both mean `r`.
    pub(crate) fn named_by(word: &str) -> Option<Self> {
        Some(Self::ALL["rwnap".find(word.chars().next()?)?])
    }
}
