//! Errors for a text that cannot be read as a description of a machine.

/// Why a text cannot be read, and where.
#[derive(Clone, Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub(crate) struct ParseError {
    pub(crate) line: usize,
    pub(crate) cause: String,
}

/// Texts that users mistake for a usable description of their machine. Each has a string that
/// identifies it, and the advice to give.
const NEAR_MISSES: [(&str, &str); 4] = [
    (
        "<graphs",
        "it contains NCCL's graphs, not its topology; set NCCL_TOPO_DUMP_FILE to make NCCL \
         write the topology",
    ),
    (
        "]--+-00.0",
        "it is only part of the output of `lspci -t`, without the root buses; give the whole tree",
    ),
    (
        "Machine (",
        "it is the text output of lstopo; give the XML output instead, from `lstopo --of xml`",
    ),
    (
        "| NVIDIA-SMI ",
        "it is the table of nvidia-smi, but no GPU's row can be read; give it exactly as it was \
         printed",
    ),
];

impl ParseError {
    /// An error at a byte of a text.
    pub(crate) fn at(text: &str, offset: usize, cause: impl Into<String>) -> Self {
        let line = memchr::memchr_iter(b'\n', &text.as_bytes()[..offset]).count() + 1;
        Self { line, cause: cause.into() }
    }

    /// The error for a text that does not contain what is `wanted`. It says what the text is
    /// instead, and never quotes binary data.
    pub(crate) fn unrecognised(text: &str, wanted: &str) -> Self {
        let rest = text.trim_start();
        let is_junk = |c: char| c.is_control() && !"\t\n\r\x1b".contains(c);
        let start: String = rest.lines().next().unwrap_or_default().chars().take(100).collect();
        let cause = if rest.is_empty() {
            "it is empty".into()
        } else if rest.chars().take(1024).any(is_junk)
            || start.contains(char::REPLACEMENT_CHARACTER)
        {
            "it is binary data, not text; topo can unpack only gzip, so unpack other archives first"
                .into()
        } else if let Some((_, advice)) = NEAR_MISSES.iter().find(|(mark, _)| text.contains(mark)) {
            (*advice).into()
        } else {
            format!("it does not hold {wanted}; the text begins {:?}", start.trim())
        };
        Self::at(text, text.len() - rest.len(), cause)
    }
}
