//! The messages whose cause is known. `data/messages.tsv` is the table, with its sources.

use std::sync::LazyLock;

use regex::bytes::{RegexSet, RegexSetBuilder};

use super::Line;
use crate::util::pattern::Pattern;
use crate::util::table;

/// A row of the table.
#[derive(Debug, PartialEq)]
pub(crate) struct Message {
    /// What a line must hold. ` ... ` stands for any text between two parts.
    pub(crate) words: &'static str,
    pub(crate) kind: Kind,
    /// The name of the finding that it gives.
    pub(crate) code: Option<&'static str>,
    /// The variable that gets NCCL round it, and its value.
    pub(crate) setting: Option<(&'static str, &'static str)>,
    /// These two are empty for a line that only follows from another.
    pub(crate) cause: &'static str,
    pub(crate) fix: &'static str,
}

/// How near a line is to the root of a failure. The nearest comes first.
///
/// Ranks write at once and their output is buffered, so the order of a log says little. The kind of
/// an error says more: a lost connection can follow from an exception, but not the other way round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Kind {
    /// A GPU, a driver or a whole node has failed.
    Host,
    /// An error of the rank's own. Any exception that does not come from CUDA or NCCL is one.
    Cause,
    /// A signal has killed a process.
    Signal,
    /// An exception from CUDA or NCCL that no row explains.
    Unexplained,
    /// A process has exited with an error status.
    Status,
    /// It is the cause, unless another rank has failed first.
    Suspect,
    /// A rank has waited too long for the others.
    Timeout,
    /// The scheduler has stopped the job.
    Stop,
    /// A rank has lost contact with another.
    Peer,
    /// An error that no row knows.
    Unknown,
    /// The launcher has ended the job.
    Exit,
    /// It only follows from a failure.
    Follows,
    /// It is no error, but can tell which of several causes an error has.
    Clue,
    /// A process has ended well.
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

/// An exception with one of these words may be the machine's fault.
static OF_THE_GPU: Pattern = Pattern::new(
    r"(?i) cuda\ (error|failure|unknown|driver|runtime|init) | nccl | nvml | cublas | cudnn | \bDist\w+Error | no\ cuda\ gpus",
);

impl Kind {
    pub(crate) fn of(text: &str) -> Self {
        match Message::of(text) {
            Some(message) => message.kind,
            None if !is_exception(text) => Self::Unknown,
            None if OF_THE_GPU.is_in(text) => Self::Unexplained,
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

    /// The first row that a line fits.
    pub(crate) fn of(line: &str) -> Option<&'static Self> {
        PATTERNS.matches(line.as_bytes()).iter().next().map(|row| &ALL[row])
    }

    /// The row of one of a rank's lines. The rank's clues count as part of the line.
    pub(crate) fn in_context(line: &Line, all: &[Line]) -> Option<&'static Self> {
        let alone = Self::of(&line.text);
        let related =
            all.iter().filter(|other| *other == line || Kind::of(&other.text) == Kind::Clue);
        let refined = Self::of(&itertools::join(related.map(|other| &other.text), " "));
        refined.filter(|message| message.kind.is_error()).or(alone)
    }

    /// Of some lines, the row that is nearest to the root of their failure and gives a cause.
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
