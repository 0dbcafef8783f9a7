//! Splits cleaned text into words, and knows which of them are cells.

use crate::snapshot::Label;

/// Replaces table borders with tabs, and quotation and list marks with spaces, in a cleaned text.
pub(in crate::import) fn spaced(text: &str) -> String {
    let space = |character: char| match character {
        '\n' => '\n',
        '\t' | '|' | '\u{2500}'..='\u{257f}' => '\t',
        '*' | '`' | '"' | '\'' | '>' | '+' | '#' | '\\' => ' ',
        _ if character.is_control() => ' ',
        _ => character,
    };
    text.chars().map(space).collect()
}

/// What a cell of the matrix can hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::import) enum Cell {
    Own,
    Label(Label),
    /// What `topo -m` prints for a GPU that does not answer.
    Unknown,
}

impl Cell {
    pub(in crate::import) fn label(self) -> Option<Label> {
        if let Self::Label(label) = self { Some(label) } else { None }
    }

    pub(in crate::import) fn is_nvlink(self) -> bool {
        self.label().is_some_and(Label::is_nvlink)
    }
}

#[derive(Clone, Copy, Debug)]
pub(in crate::import) struct Word<'a> {
    pub(in crate::import) text: &'a str,
    /// Where it starts in the cleaned text.
    pub(in crate::import) offset: usize,
    /// The white space before it.
    pub(in crate::import) gap: &'a str,
    pub(in crate::import) cell: Option<Cell>,
}

impl Word<'_> {
    pub(in crate::import) fn starts_line(&self) -> bool {
        self.gap.contains('\n')
    }

    pub(in crate::import) fn end(&self) -> usize {
        self.offset + self.text.len()
    }
}

/// Cheap to clone, which is how the reader looks ahead.
#[derive(Clone)]
pub(in crate::import) struct Words<'a> {
    text: &'a str,
    position: usize,
}

impl<'a> Words<'a> {
    /// No real word is longer, even with every tab of a row lost.
    const LONGEST_GLUED: usize = 512;

    pub(in crate::import) fn new(text: &'a str) -> Self {
        Self { text, position: 0 }
    }

    /// Whether not even a line break is left.
    pub(in crate::import) fn is_at_very_end(&self) -> bool {
        self.position == self.text.len()
    }

    pub(in crate::import) fn peek(&self) -> Option<Word<'a>> {
        self.clone().next()
    }

    pub(in crate::import) fn next_if(
        &mut self,
        wanted: impl FnOnce(&Word<'a>) -> bool,
    ) -> Option<Word<'a>> {
        let word = self.peek().filter(wanted)?;
        self.position = word.end();
        Some(word)
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = Word<'a>;

    fn next(&mut self) -> Option<Word<'a>> {
        let rest = &self.text[self.position..];
        let (gap, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_whitespace())?);
        let (whole, after) =
            rest.split_at(rest.find(|c: char| c.is_ascii_whitespace()).unwrap_or(rest.len()));
        // In a legend a label is followed by "=", and is not a cell.
        let (length, cell) = if whole.len() > Self::LONGEST_GLUED
            || after.trim_start_matches(' ').starts_with('=')
        {
            (whole.len(), None)
        } else {
            unglue(whole)
        };
        let offset = self.position + gap.len();
        self.position = offset + length;
        Some(Word { text: &whole[..length], offset, gap, cell })
    }
}

/// The first part of a word. Where tabs were lost, a word can be a name and cells run together.
fn unglue(word: &str) -> (usize, Option<Cell>) {
    let only_cells = |mut rest: &str| -> bool {
        while let Some((length, _)) = cell(rest) {
            rest = &rest[length..];
        }
        rest.is_empty()
    };
    let name = ["GPU", "NIC"].iter().find_map(|prefix| numbered(word, prefix));
    let first = name.map(|length| (length, None)).or_else(|| cell(word).map(|(n, c)| (n, Some(c))));
    first.filter(|&(length, _)| only_cells(&word[length..])).unwrap_or((word.len(), None))
}

/// The cell that a text starts with, and its length.
fn cell(text: &str) -> Option<(usize, Cell)> {
    const FIXED: [(&str, Cell); 8] = [
        ("X", Cell::Own),
        ("PIX", Cell::Label(Label::Pix)),
        ("PXB", Cell::Label(Label::Pxb)),
        ("PHB", Cell::Label(Label::Phb)),
        ("NODE", Cell::Label(Label::Node)),
        ("SYS", Cell::Label(Label::Sys)),
        ("SOC", Cell::Label(Label::Sys)),
        ("?", Cell::Unknown),
    ];
    if let Some(length) = numbered(text, "NV") {
        return Some((length, Cell::Label(Label::NvLink(text[2..length].parse().ok()?))));
    }
    FIXED.iter().find(|(name, _)| text.starts_with(name)).map(|&(name, cell)| (name.len(), cell))
}

/// If the text starts with `prefix` and a number, the length of both.
pub(in crate::import) fn numbered(text: &str, prefix: &str) -> Option<usize> {
    let digits = text.strip_prefix(prefix)?.bytes().take_while(u8::is_ascii_digit).count();
    (digits > 0).then_some(prefix.len() + digits)
}

/// Whether a word is `prefix` and a number, and nothing more.
pub(in crate::import) fn is_numbered(word: &str, prefix: &str) -> bool {
    numbered(word, prefix) == Some(word.len())
}
