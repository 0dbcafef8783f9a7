//! Reads the text of `nvidia-smi topo -m`, in whatever state it arrives.
//!
//! Layout never survives pasting, but the order of the words does. So the text is reduced to
//! words, and the matrix is recognised by its rows alone: a name and then a run of labels, with
//! `X` one place further along each time. The heading tells whether anything is missing, and which
//! columns follow the labels.

mod heading;
mod legend;
mod p2p;
mod rows;
mod tail;
#[cfg(test)]
mod tests;
mod words;

use super::{Found, ParseError, infer};
use crate::snapshot::Paste;
use crate::util::clean::clean;

/// A matrix, and where it stands in its text.
struct Located {
    paste: Paste,
    /// Where its last row ends.
    end: usize,
    /// How many more matrices follow it.
    others: usize,
}

/// Reads what `nvidia-smi` has just printed: the first matrix, which must be whole.
pub(crate) fn read_output(text: &str) -> Result<Paste, String> {
    let text = words::spaced(&clean(text));
    let found = rows::read(&text).and_then(|found| found.ok_or_else(|| rows::absence(&text)));
    let mut paste = found.map_err(|error| error.to_string())?.paste;
    paste.cut.take().map_or(Ok(paste), Err)
}

/// Reads the first matrix, and the second if the two are `-m` and `-mp` of the same devices.
pub(super) fn read(text: &str) -> Found {
    let Some(text) = with_gpus(text) else { return Found::default() };
    let Located { paste, end, others } = match rows::read(&text) {
        Ok(Some(first)) => first,
        Ok(None) => return Found::default(),
        Err(error) => return Err(error).into(),
    };
    let mut parts = vec![];
    if others == 1
        && let Ok(Some(Located { paste: second, .. })) = rows::read(&text[end..])
        && second.matrix.rows == paste.matrix.rows
        && second.matrix.knows_nvlink != paste.matrix.knows_nvlink
    {
        parts = vec![infer::machine(paste), infer::machine(second)];
    } else {
        parts.push(infer::machine(paste));
        if others > 0 {
            parts[0]
                .warnings
                .push(format!("the text holds {} matrices; this is the first", others + 1));
        }
    }
    Found { parts, ..Found::default() }
}

/// Reads the tables of `topo -p2p`.
pub(super) fn read_p2p(text: &str) -> Found {
    with_gpus(text).and_then(|text| p2p::read(&text)).into()
}

/// The text as words, if it names a GPU by number at all.
fn with_gpus(text: &str) -> Option<String> {
    let names_a_gpu = |start: usize| text.as_bytes().get(start + 3).is_some_and(u8::is_ascii_digit);
    memchr::memmem::find_iter(text.as_bytes(), "GPU").any(names_a_gpu).then(|| words::spaced(text))
}
