//! Checks that the rows which were found make a whole matrix.

use super::ParseError;
use super::rows::{Line, Reader};
use super::tail::Tail;
use super::words::{Cell, is_numbered};
use crate::snapshot::Row;

impl<'a> Reader<'a> {
    pub(super) fn check_place(
        &self,
        line: &Line<'a>,
        index: usize,
        size: usize,
    ) -> Result<(), ParseError> {
        let (name, length) = (line.name.text, line.cells.len());
        let own: Vec<usize> = (0..length).filter(|&n| line.cells[n] == Cell::Own).collect();
        let cause = if length != size {
            format!("the matrix is cut off or not square: {name} has {length} labels, not {size}")
        } else if own != [index] {
            format!(
                "a row is missing or damaged: {name} must have its one X in column {}",
                index + 1
            )
        } else {
            return Ok(());
        };
        Err(self.error(line.name.offset, cause))
    }

    /// More rows than columns means that columns were cut away.
    pub(super) fn check_end(&self, first: &str, size: usize) -> Result<(), ParseError> {
        let mut ahead = Reader { text: self.text, words: self.words.clone() };
        let extra = ahead.next_line().filter(|line| {
            let is_device =
                ["GPU", "NIC", "mlx"].iter().any(|kind| line.name.text.starts_with(kind));
            // The table of `-nvme` can follow, and starts over with the first GPU.
            is_device
                && line.name.text != first
                && line.cells.len() >= size
                && line.cells[0] != Cell::Own
        });
        extra.map_or(Ok(()), |Line { name, .. }| {
            let cause = format!(
                "the matrix is not square: {} is a row beyond its {size} columns",
                name.text
            );
            Err(self.error(name.offset, cause))
        })
    }

    /// `nvidia-smi` counts the NVLinks of the row's GPU, so those may differ between the two
    /// directions, down to none at one end. PCIe labels never do.
    pub(super) fn check_symmetry(&self, lines: &[(Line<'a>, Tail<'a>)]) -> Result<(), ParseError> {
        for (a, (row, _)) in lines.iter().enumerate() {
            for (b, (other, _)) in lines[..a].iter().enumerate() {
                let (this, that) = (row.name.text, other.name.text);
                if this == that {
                    return Err(self.error(row.name.offset, format!("{this} has two rows")));
                }
                let (there, back) = (row.cells[b], other.cells[a]);
                if there != back && !there.is_nvlink() && !back.is_nvlink() {
                    let cause = format!(
                        "the matrix is not symmetric: {this} to {that} differs from {that} to {this}"
                    );
                    return Err(self.error(row.name.offset, cause));
                }
            }
        }
        Ok(())
    }

    pub(super) fn rows(
        &self,
        lines: &[(Line<'a>, Tail<'a>)],
        columns: usize,
    ) -> Result<Vec<Row>, ParseError> {
        let gpus = || lines.iter().filter(|(line, _)| is_numbered(line.name.text, "GPU"));
        // Columns that every row lacks were taken out by hand, unless the text just stops.
        let widest = gpus().map(|(_, tail)| tail.len()).max().unwrap_or(0);
        let stops = lines.len() == 1 && self.words.peek().is_none();
        let due = if stops { columns } else { widest.min(columns) };
        if let Some((line, tail)) = gpus().find(|(_, tail)| tail.len() < due) {
            let cause =
                format!("the row of {} is cut off before its {}", line.name.text, tail.missing());
            return Err(self.error(line.name.offset, cause));
        }
        let (last, tail) = &lines[lines.len() - 1];
        if self.words.is_at_very_end() && gpus().any(|(_, other)| tail.ends_short_of(other)) {
            return Err(self.error(
                last.name.offset,
                format!("the row of {} is cut off in its last value", last.name.text),
            ));
        }
        let row = |(line, tail): &(Line<'a>, Tail<'a>)| -> Result<Row, ParseError> {
            let mut row = Row { name: line.name.text.into(), ..Row::default() };
            if row.is_gpu() {
                tail.fill(&mut row).map_err(|cause| self.error(line.name.offset, cause))?;
            }
            Ok(row)
        };
        lines.iter().map(row).collect()
    }
}
