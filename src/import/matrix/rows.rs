//! Finds the rows of a matrix among the words, and checks that they make a whole one.

use super::heading::Heading;
use super::legend::Legend;
use super::tail::{self, Tail};
use super::words::{Cell, Word, Words, is_numbered};
use super::{Located, ParseError};
use crate::snapshot::{Label, MAX_DEVICES, Matrix, P2pStatus, Paste, Row};

/// How many words a log may put between two rows.
const MAX_NOISE: usize = 64;

/// A row, up to its last label.
pub(super) struct Line<'a> {
    pub(super) name: Word<'a>,
    pub(super) cells: Vec<Cell>,
}

type Lines<'a> = Vec<(Line<'a>, Tail<'a>)>;

pub(super) struct Reader<'a> {
    pub(super) text: &'a str,
    pub(super) words: Words<'a>,
}

/// Finds the first matrix. Returns `None` if the text has no row of a matrix.
pub(super) fn locate(text: &str) -> Result<Option<Located>, ParseError> {
    let mut reader = Reader { text, words: Words::new(text) };
    let Some(first) = reader.first_line()? else { return Ok(None) };
    let (start, size) = (first.name.offset, first.cells.len());
    let heading = reader.heading(&first);
    let (lines, cut) = reader.lines(first, &heading)?;
    reader.check_symmetry(&lines)?;
    let mut rows = reader.rows(&lines, heading.columns.len())?;
    let name = |column: usize| {
        heading.devices.get(column).cloned().unwrap_or(format!("NIC{}", column - lines.len()))
    };
    rows.extend((lines.len()..size).map(|column| Row { name: name(column), ..Row::default() }));

    let end = reader.words.peek().map_or(text.len(), |word| word.offset);
    let (legend, others) = reader.legend();
    legend.name_nics(&mut rows);
    rows.iter_mut().for_each(|row| row.function = row.name.parse().ok());
    // A row that was cut off is rebuilt from the device's column.
    let label = |a: usize, b: usize| -> Option<Label> {
        let own = lines.get(a).map(|(line, _)| line.cells[b]);
        own.or(lines.get(b).map(|(line, _)| line.cells[a]))?.label()
    };
    let labels: Vec<Vec<_>> = (0..size).map(|a| (0..size).map(|b| label(a, b)).collect()).collect();
    let shows_nvlink = labels.iter().flatten().flatten().any(|label| label.is_nvlink());
    let last = lines[lines.len() - 1].0.name.offset;
    let paste = Paste {
        // Without an NVLink label, only the legend distinguishes `-mp` from `-m`.
        matrix: Matrix { rows, labels, knows_nvlink: shows_nvlink || !legend.lacks("NV") },
        predates_node: legend.lacks("NODE") || text[start..last].contains("SOC"),
        cut: cut.map(|cut| cut.to_string()),
        conflict: None,
    };
    Ok(Some(Located { paste, end, others }))
}

/// Whether all the missing rows belong to NICs. Without a heading, that is certain only if NVLink
/// connects all the rows that are present, there are more of them than an NVLink bridge connects,
/// and no other column shows NVLink.
fn has_every_gpu(lines: &Lines<'_>, heading: &Heading, size: usize) -> bool {
    if heading.devices.len() == size {
        return !heading.devices[lines.len()].starts_with("GPU");
    }
    let is_whole = |(line, _): &(Line<'_>, Tail<'_>)| {
        let linked = line.cells.iter().map(|cell| cell.label().is_some_and(Label::is_nvlink));
        let linked: Vec<bool> = linked.collect();
        linked.iter().filter(|&&is| is).count() == lines.len() - 1
            && !linked[lines.len()..].contains(&true)
    };
    lines.len() > 2 && lines.iter().all(is_whole)
}

/// Says what a text without a matrix holds instead.
pub(super) fn why_no_matrix(text: &str) -> ParseError {
    let mut reader = Reader { text, words: Words::new(text) };
    while let Some(line) = reader.gpu_line() {
        if reader.is_p2p() {
            let cause = "this is the table of `topo -p2p`, not of `topo -m`";
            return reader.error(line.name.offset, cause);
        }
    }
    ParseError::unrecognised(text, "a matrix")
}

impl<'a> Reader<'a> {
    /// If cells follow `name`, takes them.
    fn line(&mut self, name: Word<'a>) -> Option<Line<'a>> {
        let cells = std::iter::from_fn(|| self.words.next_if(|word| word.cell.is_some())?.cell);
        let cells: Vec<Cell> = cells.take(MAX_DEVICES + 1).collect();
        (!cells.is_empty()).then_some(Line { name, cells })
    }

    /// The next row that is a GPU's and has an `X`, whatever table it belongs to.
    fn gpu_line(&mut self) -> Option<Line<'a>> {
        loop {
            let name = self.words.find(|word| is_numbered(word.text, "GPU"))?;
            if let Some(line) = self.line(name).filter(|line| line.cells.contains(&Cell::Own)) {
                return Some(line);
            }
        }
    }

    /// Whether a row belongs to `topo -m`. A lone `X` could also be from `-p2p` or from prose.
    fn is_matrix(&self, line: &Line<'a>) -> bool {
        if line.cells.len() > 1 {
            return true;
        }
        let heading = self.heading(line);
        !self.is_p2p() && (!heading.columns.is_empty() || heading.devices.len() > 1)
    }

    fn is_p2p(&self) -> bool {
        self.words.peek().is_some_and(|word| P2pStatus::of_code(word.text).is_some())
    }

    fn first_line(&mut self) -> Result<Option<Line<'a>>, ParseError> {
        while let Some(line) = self.gpu_line() {
            if line.cells.len() > MAX_DEVICES {
                let cause = format!("the matrix has more than the limit of {MAX_DEVICES} devices");
                return Err(self.error(line.name.offset, cause));
            }
            if self.is_matrix(&line) {
                return self.check_place(&line, 0, line.cells.len()).map(|()| Some(line));
            }
        }
        Ok(None)
    }

    /// Reads all the rows. If only NIC rows are cut off, it succeeds, and also returns where the
    /// cut is.
    fn lines(
        &mut self,
        first: Line<'a>,
        heading: &Heading,
    ) -> Result<(Lines<'a>, Option<ParseError>), ParseError> {
        let (name, size, headed) = (first.name, first.cells.len(), heading.devices.len());
        if headed > size {
            let cause = format!("{} has {size} labels for {headed} columns", name.text);
            return Err(self.error(name.offset, format!("the matrix is cut off: {cause}")));
        }
        let margin = self.text[..name.offset].rsplit('\n').next();
        let may_wrap = !margin.is_some_and(tail::is_numbered_line);

        let mut lines = vec![(first, Tail::read(&mut self.words, &heading.columns, may_wrap))];
        while lines.len() < size {
            let start = self.words.clone();
            match self.line_after(&lines, size) {
                Ok(line) => {
                    let is_gpu = is_numbered(line.name.text, "GPU");
                    let columns = if is_gpu { &heading.columns[..] } else { &[] };
                    lines.push((line, Tail::read(&mut self.words, columns, may_wrap)));
                }
                Err(cut) if has_every_gpu(&lines, heading, size) => {
                    self.words = start;
                    return Ok((lines, Some(cut)));
                }
                Err(error) => return Err(error),
            }
        }
        self.check_end(name.text, size)?;
        Ok((lines, None))
    }

    /// The row that must follow these.
    fn line_after(&mut self, lines: &Lines<'a>, size: usize) -> Result<Line<'a>, ParseError> {
        let Some(line) = self.next_line() else {
            let cause = format!("the matrix is cut off after {} of its {size} rows", lines.len());
            return Err(self.error(lines[lines.len() - 1].0.name.offset, cause));
        };
        self.check_place(&line, lines.len(), size).map(|()| line)
    }

    fn heading(&self, first: &Line<'a>) -> Heading {
        Heading::above(self.text, first.name, first.cells.len())
    }

    pub(super) fn next_line(&mut self) -> Option<Line<'a>> {
        for _ in 0..MAX_NOISE {
            let name = self.words.next_if(|word| !word.text.starts_with("Legend"))?;
            if let Some(line) = self.line(name) {
                return Some(line);
            }
        }
        None
    }

    /// Reads up to the next matrix, and counts those that follow.
    fn legend(&mut self) -> (Legend<'a>, usize) {
        let words = self.words.clone();
        let (mut others, mut end) = (0, self.text.len());
        while let Some(line) = self.gpu_line() {
            if line.cells[0] == Cell::Own && self.is_matrix(&line) {
                others += 1;
                end = end.min(line.name.offset);
            }
        }
        (Legend::read(words, end), others)
    }

    pub(super) fn error(&self, offset: usize, cause: impl Into<String>) -> ParseError {
        ParseError::at(self.text, offset, cause)
    }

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

    /// Checks that no further row follows. More rows than columns means that columns were cut off.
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
                "the matrix is not square: it has only {size} columns, and {} is an extra row",
                name.text
            );
            Err(self.error(name.offset, cause))
        })
    }

    /// Checks that the matrix is symmetric. `nvidia-smi` counts the NVLinks of the row's GPU, so
    /// the two directions may differ, and one may even show no NVLink. PCIe labels never differ.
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
                        "the matrix is not symmetric: {this} to {that} differs from {that} to \
                         {this}"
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
        let required = if stops { columns } else { widest.min(columns) };
        if let Some((line, tail)) = gpus().find(|(_, tail)| tail.len() < required) {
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
