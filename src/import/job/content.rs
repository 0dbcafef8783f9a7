//! Works out what one line of a log says. That needs no other line, so several threads can do it.

use std::ops::Range;
use std::sync::LazyLock;

use itertools::Itertools;
use memchr::memmem::Finder;

use crate::import::error_lines;
use crate::snapshot::Kind;
use crate::snapshot::logs::nccl;

// Most lines of a long log are searched for these, so each search is prepared only once.
static LEVEL: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("] NCCL INFO "));
static WARNING: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(" NCCL WARN "));
static ERROR: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("Error"));
static VIA: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(" via "));
static RANK: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(" rank "));

/// All offsets count from the start of the line.
pub(super) enum Content {
    Info(Info),
    /// An error, and where its message starts.
    Error(usize, Kind),
    Other,
}

/// An NCCL line of level `INFO`, such as `node1:1201:1594 [0] NCCL INFO Using network Socket`.
pub(super) struct Info {
    /// `node1:1201`
    pub(super) process: Range<usize>,
    /// `node1`
    pub(super) host: Range<usize>,
    pub(super) pid: u32,
    /// The end of the prefixes, which is before `] NCCL INFO`.
    pub(super) head_end: usize,
    /// The start of `Using network Socket`.
    pub(super) text_start: usize,
    pub(super) statement: Statement,
}

pub(super) enum Statement {
    /// A fact about NCCL's setup. Lines that are equal from this offset on state the same fact.
    Fact(usize),
    /// The process has this rank in a communicator of this size.
    Membership {
        rank: u32,
        size: u32,
    },
    Message(Kind),
}

impl Content {
    pub(super) fn of(line: &str) -> Self {
        if let Some(info) = Info::of(line) {
            return Self::Info(info);
        }
        match error_lines::find(without_info_of_another(line)) {
            Some((start, kind)) => Self::Error(start, kind),
            None => Self::Other,
        }
    }
}

impl Info {
    /// Most lines that matter are of this kind, so this must be fast.
    fn of(line: &str) -> Option<Self> {
        let bytes = line.as_bytes();
        let head_end = LEVEL.find_iter(bytes).last()?;
        if WARNING.find(bytes).or(ERROR.find(bytes)).is_some() {
            return None;
        }
        // The head ends with `host:pid:thread [device`.
        let last = |wanted: u8, end: usize| bytes[..end].iter().rposition(|&byte| byte == wanted);
        let pid_end = last(b':', last(b' ', head_end)?)?;
        let host_end = last(b':', pid_end)?;
        let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
        let host_start = host_end - bytes[..host_end].iter().rev().take_while(is_in_name).count();
        let text_start = head_end + LEVEL.needle().len();
        Some(Self {
            process: host_start..pid_end,
            host: host_start..host_end,
            pid: line[host_end + 1..pid_end].parse().ok()?,
            head_end,
            text_start,
            statement: Statement::of(line, text_start)?,
        })
    }
}

impl Statement {
    fn of(line: &str, start: usize) -> Option<Self> {
        let text = &line[start..];
        if text.starts_with("Channel ") {
            return Some(Self::Fact(line.len() - after(&VIA, text)?.len()));
        }
        if nccl::FACTS.iter().any(|words| text.starts_with(words))
            || nccl::assignment(text).is_some()
        {
            return Some(Self::Fact(start));
        }
        Some(membership(text).unwrap_or_else(|| Self::Message(Kind::of(text))))
    }
}

/// Reads `comm 0x1a2b rank 3 nranks 8 ...`.
fn membership(text: &str) -> Option<Statement> {
    let [rank, word, size] = after(&RANK, text)?.split_ascii_whitespace().next_array()?;
    let (rank, size) = (rank.parse().ok()?, size.parse().ok()?);
    word.eq_ignore_ascii_case("nranks").then_some(Statement::Membership { rank, size })
}

/// The part of a text after the first match.
fn after<'a>(words: &Finder<'_>, text: &'a str) -> Option<&'a str> {
    Some(&text[words.find(text.as_bytes())? + words.needle().len()..])
}

/// When two processes write at once, one's error can be followed by the other's `INFO` line without
/// a line break. This removes that line, from its process id on.
pub(super) fn without_info_of_another(line: &str) -> &str {
    let head = LEVEL.find(line.as_bytes()).map(|at| &line[..at]);
    let error = head.filter(|head| head.contains("Error"));
    error.and_then(|head| head.rsplitn(3, ':').last()).unwrap_or(line)
}
