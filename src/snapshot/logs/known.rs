//! The messages whose cause is known. `data/messages.tsv` is the table, with its sources.

use std::sync::LazyLock;

use regex::bytes::{RegexSet, RegexSetBuilder, SetMatches};

use super::Line;
use crate::util::pattern::Pattern;
use crate::util::table;

/// A row of the table.
#[derive(Debug, PartialEq)]
pub(crate) struct Message {
    /// The text that a line must contain. ` ... ` matches any text between two parts.
    pub(crate) words: &'static str,
    pub(crate) kind: Kind,
    /// The code of the finding that the message produces.
    pub(crate) code: Option<&'static str>,
    /// The NCCL variable that works around the problem, and its value.
    pub(crate) setting: Option<(&'static str, &'static str)>,
    /// `cause` and `fix` are empty for a message that is only a consequence of another error.
    pub(crate) cause: &'static str,
    pub(crate) fix: &'static str,
}

/// How close a log line is to the root cause of a failure. The closest kind comes first.
///
/// Ranks write concurrently and their output is buffered, so the order of lines in a log says
/// little. The kind of error says more: an exception can cause a lost connection, but not the
/// reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Kind {
    /// A GPU, a driver or a whole node has failed.
    Host,
    /// An error that started in this rank, including any exception that is not from CUDA or NCCL.
    Cause,
    /// A signal has killed a process.
    Signal,
    /// An exception from CUDA or NCCL that is not in the table.
    Unexplained,
    /// A process has exited with an error status.
    Status,
    /// An error that is the cause, unless another rank failed first.
    Suspect,
    /// A rank has waited too long for the others.
    Timeout,
    /// The scheduler has stopped the job.
    Stop,
    /// A rank has lost contact with another.
    Peer,
    /// An error that is not in the table.
    Unknown,
    /// The launcher has ended the job.
    Exit,
    /// A message that is only a consequence of a failure.
    Follows,
    /// Not an error itself, but it can show which of several possible causes an error has.
    Clue,
    /// A process has exited successfully.
    Success,
    Harmless,
}

static ALL: LazyLock<Vec<Message>> = LazyLock::new(|| {
    let message = |[words, kind, code, setting, cause, fix, _source]: [&'static str; 7]| Message {
        words,
        kind: kind.parse().expect("a test reads every row"),
        code: table::cell(code),
        setting: setting.split_once('='),
        cause: table::cell(cause).unwrap_or_default(),
        fix: table::cell(fix).unwrap_or_default(),
    };
    table::rows(include_str!("../../../data/messages.tsv")).map(message).collect()
});

static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
    let patterns =
        ALL.iter().map(|message| itertools::join(message.parts().map(regex::escape), ".*"));
    RegexSetBuilder::new(patterns).unicode(false).build().expect("the words are escaped")
});

/// The name of a Python exception, at the start of its message.
static EXCEPTION: Pattern =
    Pattern::new(r"^ (\w+\.)* [A-Z]\w* (Error|Exception) (:|$) | ^Exception:");

/// An exception with one of these words may be caused by the machine rather than the program.
static MENTIONS_GPU_STACK: Pattern = Pattern::new(
    r"(?i) cuda\ (error|failure|unknown|driver|runtime|init) | nccl | nvml | cublas | cudnn | \bDist\w+Error | no\ cuda\ gpus",
);

impl Kind {
    pub(crate) fn of(text: &str) -> Self {
        match Message::of(text) {
            Some(message) => message.kind,
            None if !is_exception(text) => Self::Unknown,
            None if MENTIONS_GPU_STACK.is_in(text) => Self::Unexplained,
            None => Self::Cause,
        }
    }

    pub(crate) fn is_error(self) -> bool {
        self < Self::Clue
    }
}

pub(crate) fn is_exception(text: &str) -> bool {
    EXCEPTION.is_in(text)
}

impl Message {
    pub(crate) fn all() -> &'static [Self] {
        &ALL
    }

    /// The first row of the table that a line matches.
    pub(crate) fn of(line: &str) -> Option<&'static Self> {
        let rows = Some(PATTERNS.matches(line.as_bytes())).filter(SetMatches::matched_any)?;
        rows.iter().next().map(|row| &ALL[row])
    }

    /// The row that one of a rank's lines matches, when the rank's `Clue` lines are treated as part
    /// of that line.
    pub(crate) fn in_context(line: &Line, all: &[Line]) -> Option<&'static Self> {
        let alone = Self::of(&line.text);
        let related =
            all.iter().filter(|other| *other == line || Kind::of(&other.text) == Kind::Clue);
        let refined = Self::of(&itertools::join(related.map(|other| &other.text), " "));
        refined.filter(|message| message.kind.is_error()).or(alone)
    }

    /// Among the rows that some lines match and that produce a finding, the one closest to the root
    /// cause.
    pub(crate) fn among<'a>(lines: impl IntoIterator<Item = &'a Line>) -> Option<&'static Self> {
        let lines = Vec::from_iter(lines.into_iter().cloned());
        let known = lines.iter().filter_map(|line| Self::in_context(line, &lines));
        known.filter(|message| message.code.is_some()).min_by_key(|message| message.kind)
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &'static str> {
        self.words.split(" ... ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::answers::check::Code;

    #[test]
    fn every_row_is_found_by_its_own_words_and_names_a_finding() {
        for message in Message::all() {
            assert_eq!(Message::of(message.words), Some(message));
            assert!(message.code.is_none_or(|name| Code::named(name).is_some()), "{message:?}");
        }
    }

    /// An anonymous snapshot of format 3 kept nothing of a message but these words.
    #[test]
    fn the_words_that_a_release_stored_still_name_a_fault() {
        let stored = "creating shared memory segment|(NVLS) Multicast memory|Call to ibv_reg_mr|\
            Call to ibv_create_|no socket interface found|P2P is disabled between NVLINK|\
            don't match with driver version|Invalid value when checking the pattern";
        for words in stored.split('|') {
            assert!(Message::of(words).is_some_and(|message| message.code.is_some()), "{words}");
        }
    }
}
