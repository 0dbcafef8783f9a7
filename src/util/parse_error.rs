//! Says why a text gives no machine.

/// Why a text cannot be read, and where.
#[derive(Clone, Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub(crate) struct ParseError {
    pub(crate) line: usize,
    pub(crate) cause: String,
}

/// Texts that people take for a description of their machine, by a mark in them.
const NEAR_MISSES: [(&str, &str); 4] = [
    ("<graphs", "it holds NCCL's graphs, not its topology; NCCL_TOPO_DUMP_FILE writes that"),
    ("]--+-00.0", "it is part of a tree of lspci, without its root buses; give the whole tree"),
    ("Machine (", "it is the text of lstopo; give its XML, from `lstopo --of xml`"),
    (
        "| NVIDIA-SMI ",
        "it is the table of nvidia-smi, but no GPU's row can be read; give it as it was printed",
    ),
];

impl ParseError {
    /// An error at a byte of a text.
    pub(crate) fn at(text: &str, offset: usize, cause: impl Into<String>) -> Self {
        let line = memchr::memchr_iter(b'\n', &text.as_bytes()[..offset]).count() + 1;
        Self { line, cause: cause.into() }
    }

    /// Says what a text is, if it is not what is `wanted`. What is not text is not quoted.
    pub(crate) fn unrecognised(text: &str, wanted: &str) -> Self {
        let rest = text.trim_start();
        let is_junk = |c: char| c.is_control() && !"\t\n\r\x1b".contains(c);
        let start: String = rest.lines().next().unwrap_or_default().chars().take(100).collect();
        let cause = if rest.is_empty() {
            "it is empty".into()
        } else if rest.chars().take(1024).any(is_junk)
            || start.contains(char::REPLACEMENT_CHARACTER)
        {
            "it is binary data, not text; only gzip is unpacked".into()
        } else if let Some((_, advice)) = NEAR_MISSES.iter().find(|(mark, _)| text.contains(mark)) {
            (*advice).into()
        } else {
            format!("it does not hold {wanted}; the text begins {:?}", start.trim())
        };
        Self::at(text, text.len() - rest.len(), cause)
    }
}
