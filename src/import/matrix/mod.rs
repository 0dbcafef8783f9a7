//! Reads the text of `nvidia-smi topo -m`, in whatever state it arrives.
//!
//! Layout never survives pasting, but the order of the words does. So the text is reduced to
//! words, and the matrix is recognised by its rows alone: a name and then a run of labels, with
//! `X` one place further along each time. The heading tells whether anything is missing, and which
//! columns follow the labels.

mod checks;
mod heading;
mod legend;
mod p2p;
mod rows;
mod tail;
#[cfg(test)]
mod tests;
mod words;

use super::ParseError;
use crate::answers::matrix::Matrix;
use crate::snapshot::{IdSet, Snapshot};
use crate::util::clean::clean;

/// A matrix that was read from text.
#[derive(Debug)]
pub(crate) struct Paste {
    pub(crate) matrix: Matrix,
    /// How many more matrices follow it.
    pub(crate) others: usize,
    /// The text is from a driver that had no `NODE` label yet.
    pub(crate) predates_node: bool,
    /// Where it is cut off below its GPU rows, so that the labels between NICs are missing.
    pub(crate) cut: Option<ParseError>,
    /// Where its last row ends in the cleaned text.
    end: usize,
}

/// Reads the first matrix in a text, which must be whole.
pub(crate) fn read(text: &str) -> Result<Paste, ParseError> {
    let text = words::spaced(&clean(text));
    let mut paste = rows::read(&text)?.ok_or_else(|| rows::absence(&text))?;
    paste.cut.take().map_or(Ok(paste), Err)
}

/// Reads the matrices of one machine, and the tables of `-p2p`.
pub(super) fn read_tables(text: &str) -> (Result<Vec<Paste>, ParseError>, Option<Snapshot>) {
    let text = words::spaced(text);
    (pastes(&text), p2p::read(&text))
}

/// The first matrix, and the second if the two are `-m` and `-mp` of the same devices.
fn pastes(text: &str) -> Result<Vec<Paste>, ParseError> {
    let Some(mut first) = rows::read(text)? else { return Ok(Vec::new()) };
    if first.others == 1
        && let Ok(Some(second)) = rows::read(&text[first.end..])
        && second.matrix.rows == first.matrix.rows
        && second.matrix.knows_nvlink != first.matrix.knows_nvlink
    {
        first.others = 0;
        return Ok(vec![first, second]);
    }
    Ok(vec![first])
}

/// As much of a list as `nvidia-smi` prints. It appends a range only while the text would stay
/// within 15 characters, and counts a single number as a range.
pub(crate) fn clip(list: &IdSet) -> IdSet {
    let fits = |&(count, (first, last)): &(usize, &(u32, u32))| -> bool {
        let before = list.first_ranges(count).to_string().len();
        before + usize::from(count > 0) + format!("{first}-{last}").len() <= 15
    };
    list.first_ranges(list.ranges().iter().enumerate().take_while(fits).count())
}
