//! Reads the end of a GPU's row: CPU Affinity, NUMA Affinity and GPU NUMA ID.

use super::heading::Column;
use super::words::{Word, Words};
use crate::snapshot::{Fact, IdSet, Row};

/// The values, from the left.
pub(super) struct Tail<'a> {
    values: Vec<&'a str>,
    columns: Vec<Column>,
}

fn is_value(word: &Word<'_>) -> bool {
    word.text == "N/A" || word.text.starts_with(|c: char| c.is_ascii_digit())
}

impl<'a> Tail<'a> {
    pub(super) fn read(words: &mut Words<'a>, headed: &[Column], may_wrap: bool) -> Self {
        // A heading can be lost, or cut off on the right.
        let columns = if Column::ALL.starts_with(headed) { &Column::ALL } else { headed };
        let starts_blank = |found: &[Word<'_>]| columns[0] == Column::Cpus && starts_blank(found);
        let mut found: Vec<Word<'a>> = Vec::new();
        while found.len() < columns.len() {
            let open = may_wrap && found.len() < headed.len() && !starts_blank(&found);
            let belongs = |word: &Word<'_>| {
                if word.starts_line() { open && continues(word) } else { is_value(word) }
            };
            let Some(word) = words.next_if(belongs) else { break };
            found.push(word);
        }
        let blanks = headed.len().saturating_sub(found.len());
        let starts_blank = blanks > 0 && starts_blank(&found);
        let blanks = std::iter::repeat_n("", if starts_blank { blanks } else { 0 });
        let values = blanks.chain(found.iter().map(|word| word.text)).collect();
        Self { values, columns: columns.to_vec() }
    }

    pub(super) fn len(&self) -> usize {
        self.values.len()
    }

    /// Whether this row's last value is a prefix of the other row's, and so may be cut off.
    pub(super) fn ends_short_of(&self, other: &Self) -> bool {
        let pair = self.values.iter().zip(&other.values).nth(self.len().wrapping_sub(1));
        pair.is_some_and(|(own, other)| own != other && other.starts_with(own))
    }

    /// The first column that it lacks.
    pub(super) fn missing(&self) -> Column {
        self.columns[self.len().min(self.columns.len() - 1)]
    }

    pub(super) fn fill(&self, row: &mut Row) -> Result<(), String> {
        for (&column, &text) in self.columns.iter().zip(&self.values) {
            let wrong = || format!("{text:?} cannot be a {column}");
            let value = if text == "N/A" { "" } else { text };
            let list = || value.parse().map(Fact::Known).map_err(|_| wrong());
            match column {
                Column::Cpus => row.cpus = list()?,
                Column::NumaNodes => row.numa_nodes = list()?,
                Column::GpuNumaId if value.is_empty() => row.gpu_numa_id = Fact::Absent,
                Column::GpuNumaId => {
                    row.gpu_numa_id = Fact::Known(value.parse().map_err(|_| wrong())?);
                }
            }
        }
        Ok(())
    }
}

/// Whether a line starts with something that looks like a value: a time stamp, a rank or a line
/// number. In such a text, a number at the start of a line does not continue the previous row.
pub(super) fn is_numbered_line(line: &str) -> bool {
    Words::new(line).next().is_some_and(|word| is_value(&word))
}

/// Whether a word on a later line can be the rest of a row that was wrapped.
fn continues(word: &Word<'_>) -> bool {
    word.gap.matches('\n').count() == 1
        && (word.text == "N/A" || word.text.parse::<IdSet>().is_ok())
}

/// Whether a short row lacks its first values rather than its last. An empty list prints nothing,
/// which leaves a second tab or a wide gap. If the spacing is lost, the values decide: a CPU list
/// is never `N/A`, and is not a single number when the row ends in `N/A`.
fn starts_blank(found: &[Word<'_>]) -> bool {
    let Some(first) = found.first() else { return false };
    match first.gap.matches('\t').count() {
        0 => {
            let lone = first.text.parse::<u32>().is_ok() && found[found.len() - 1].text == "N/A";
            first.gap.len() >= 8 && !first.starts_line() || first.text == "N/A" || lone
        }
        tabs => tabs > 1,
    }
}
