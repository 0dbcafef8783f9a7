//! Reads the text of `nvidia-smi topo -m`, in whatever state it arrives.
//!
//! Pasting destroys the layout, but keeps the order of the words. So the text is split into words,
//! and the matrix is recognised by its rows alone: a name followed by labels, with `X` one place
//! further right in each row. The heading shows whether anything is missing, and which columns
//! follow the labels.

mod heading;
mod legend;
mod rows;
mod tail;
#[cfg(test)]
mod tests;
pub(super) mod words;

use super::ParseError;
use crate::snapshot::Paste;
use crate::util::clean::clean;

/// A matrix, and its position in the text.
struct Located {
    paste: Paste,
    /// Where its last row ends.
    end: usize,
    /// How many more matrices follow it.
    others: usize,
}

/// Reads a text that must be the whole output of `nvidia-smi` for one machine.
pub(crate) fn read_output(text: &str) -> Result<Vec<Paste>, String> {
    let text = words::spaced(&clean(text));
    let (pastes, others) = read(&text).map_err(|error| error.to_string())?;
    match pastes.iter().find_map(|paste| paste.cut.clone()) {
        Some(cut) => Err(cut),
        None if pastes.is_empty() => Err(rows::why_no_matrix(&text).to_string()),
        None if others > 0 => {
            Err(format!("it contains {} matrices, but only one is expected", others + 1))
        }
        None => Ok(pastes),
    }
}

/// Reads the first matrix in a text, and also the second if the two are `-m` and `-mp` of the same
/// devices. Also returns the number of matrices that were not read.
pub(super) fn read(text: &str) -> Result<(Vec<Paste>, usize), ParseError> {
    const MOST_REPEATS: usize = 8;
    let Some(Located { paste, end, others }) = rows::locate(text)? else {
        return Ok((Vec::new(), 0));
    };
    if others == 1
        && let Ok(Some(Located { paste: second, .. })) = rows::locate(&text[end..])
        && second.matrix.rows == paste.matrix.rows
        && second.matrix.knows_nvlink != paste.matrix.knows_nvlink
    {
        return Ok((vec![paste, second], 0));
    }
    // A mail may repeat the same matrix in a quotation.
    let (mut rest, mut repeats) = (&text[end..], 0);
    while repeats < others.min(MOST_REPEATS)
        && let Ok(Some(next)) = rows::locate(rest)
        && next.paste.matrix == paste.matrix
    {
        (rest, repeats) = (&rest[next.end..], repeats + 1);
    }
    Ok((vec![paste], if repeats == others { 0 } else { others }))
}
