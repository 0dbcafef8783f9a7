//! Finds the root cause of a failure in a job's log.
//!
//! Only each rank's first error counts, because its later errors follow from that one. Among the
//! ranks, the error whose [`Kind`] is closest to a root cause wins. So the order in which the
//! ranks' lines reached the file never changes which rank is blamed.

pub(crate) mod nodes;
mod overview;
pub(super) mod watchdog;

use itertools::Itertools;
pub(crate) use overview::Overview;

use crate::snapshot::logs::is_exception;
use crate::snapshot::{IdSet, Kind, Line, Message, Rank, Run, RunKind, Snapshot};
use crate::util::pattern::Pattern;
use crate::util::words;

/// A line of a log, and what it means.
#[derive(Clone, Copy)]
pub(crate) struct Error<'a> {
    pub(crate) rank: &'a Rank,
    pub(crate) line: &'a Line,
    pub(crate) kind: Kind,
    pub(crate) message: Option<&'static Message>,
}

pub(crate) struct Log<'a> {
    pub(crate) run: &'a Run,
    /// Every error that the job did not survive, in the order of the log.
    pub(crate) errors: Vec<Error<'a>>,
    /// The errors that are closest to the root cause. The report quotes the first.
    pub(crate) roots: Vec<Error<'a>>,
    pub(crate) survived: Vec<Error<'a>>,
}

impl<'a> Log<'a> {
    pub(crate) fn of(snapshot: &'a Snapshot) -> Option<Self> {
        let run = snapshot.runs.iter().find(|run| run.kind == RunKind::Log)?;
        let lines = run
            .ranks
            .iter()
            .flat_map(|rank| rank.log_lines.iter().map(move |line| Error::new(rank, line)));
        let all = lines.sorted_by_key(|error| (&error.line.file, error.line.number)).collect_vec();
        let has = |kind: Kind| all.iter().any(|error| error.kind == kind);
        // Ranks lose their connections when a job ends well, too.
        let ended_well = has(Kind::Success) && !has(Kind::Exit);
        let errors = all.iter().copied().filter(|error| error.kind.is_error());
        let (survived, errors): (Vec<_>, Vec<_>) =
            errors.partition(|error| error.line.survived || ended_well && error.kind >= Kind::Peer);
        let mut log = Self { run, errors, roots: Vec::new(), survived };
        log.survived.retain(|error| error.kind <= Kind::Unknown && error.kind != Kind::Peer);
        log.roots = log.find_roots();
        Some(log)
    }

    pub(crate) fn root(&self) -> Option<&Error<'a>> {
        self.roots.first()
    }

    fn find_roots(&self) -> Vec<Error<'a>> {
        let stop =
            self.errors.iter().find(|error| error.kind == Kind::Stop).map(|error| error.line);
        let is_after_stop = |line: &Line| {
            stop.is_some_and(|stop| stop.file == line.file && stop.number < line.number)
        };
        let mut has_failed = std::collections::HashSet::new();
        let mut is_first = |error: &Error<'_>| {
            let is_one_process = error.rank.number.is_some() || error.rank.pid.is_some();
            error.kind > Kind::Peer
                || !is_one_process
                || has_failed.insert(std::ptr::from_ref(error.rank))
        };
        let candidates =
            self.errors.iter().filter(|error| is_first(error) || error.kind == Kind::Host);
        let candidates =
            candidates.filter(|error| error.kind == Kind::Host || !is_after_stop(error.line));
        let candidates =
            candidates.filter(|error| error.kind != Kind::Status || self.is_silent(error.rank));
        let nearest = candidates.copied().min_set_by_key(|error| error.kind);
        // Prefer a line that names its rank or host. Then prefer the job's own error, which
        // explains any error of NCCL.
        let order = |error: &Error<'_>| {
            let is_anonymous = error.rank.number.is_none() && error.rank.host.is_none();
            (is_anonymous, error.code() != Some("job-fails"), error.code())
        };
        let mut roots = nearest;
        roots.sort_by_key(order);
        roots
    }

    /// Whether the log has no error that this rank may have printed, apart from the launcher's
    /// report of its exit.
    fn is_silent(&self, rank: &Rank) -> bool {
        let may_be_own = |error: &&Error<'_>| {
            std::ptr::eq(error.rank, rank)
                || error.rank.number.is_none() && error.rank.pid.is_none()
        };
        let shows_a_failure = |error: &Error<'_>| match error.kind {
            Kind::Unexplained | Kind::Suspect | Kind::Timeout | Kind::Peer => true,
            Kind::Follows => {
                error.line.text.contains("NCCL error") || is_exception(&error.line.text)
            }
            _ => false,
        };
        !self.errors.iter().filter(may_be_own).any(shows_a_failure)
    }

    /// The ranks whose own error leads to the same finding as the error `root`.
    pub(crate) fn culprits(&self, root: &Error<'a>) -> Vec<&'a Rank> {
        let alike = self.roots.iter().filter(|error| error.code() == root.code());
        let mut ranks = alike.map(|error| error.rank).collect_vec();
        // An exception without a rank prefix belongs to the ranks whose exit the launcher reports.
        if root.kind == Kind::Cause && ranks.iter().all(|rank| rank.number.is_none()) {
            let exited = self.errors.iter().filter(|error| error.kind == Kind::Status);
            let has_no_other = |error: &&Error<'_>| {
                error.rank.log_lines.iter().all(|line| {
                    !matches!(Kind::of(&line.text), Kind::Suspect | Kind::Timeout | Kind::Peer)
                })
            };
            ranks.extend(
                exited
                    .filter(has_no_other)
                    .filter(|error| self.has_no_anonymous_wait(error.rank))
                    .map(|error| error.rank),
            );
        }
        ranks.into_iter().unique_by(|&rank| std::ptr::from_ref(rank)).collect()
    }

    /// Whether the log is free of anonymous lines about waiting for another rank that could come
    /// from this rank. With such a line, the rank may be a victim and not the cause.
    fn has_no_anonymous_wait(&self, rank: &Rank) -> bool {
        let is_unowned = |error: &&Error<'_>| {
            error.rank.number.is_none()
                && error.rank.pid.is_none()
                && (error.rank.host.is_none() || error.rank.host == rank.host)
        };
        !self
            .errors
            .iter()
            .filter(is_unowned)
            .any(|error| matches!(error.kind, Kind::Suspect | Kind::Timeout | Kind::Peer))
    }

    /// The node that a line names as the other end of a connection.
    pub(crate) fn peer_in(&self, line: &Line) -> Option<String> {
        static PEER: Pattern =
            Pattern::new(r"(?:peer|from|to)\ [(\[]? ([\w.:%-]+) (?: <\d+> | ,\ \d+\) | \]:\d )");
        let peer = PEER.group(&line.text)?;
        let owners = self
            .run
            .ranks
            .iter()
            .filter(|rank| rank.interfaces.iter().any(|own| own.address == peer));
        Some(owners.exactly_one().ok().and_then(|rank| rank.host.clone()).unwrap_or(peer.into()))
    }
}

impl<'a> Error<'a> {
    fn new(rank: &'a Rank, line: &'a Line) -> Self {
        let own = Kind::of(&line.text);
        let message = if own <= Kind::Unknown {
            Message::in_context(line, &rank.log_lines)
        } else {
            Message::of(&line.text)
        };
        Self { rank, line, kind: message.map_or(own, |message| message.kind), message }
    }

    /// The code of the finding to report if this error is the root cause.
    pub(crate) fn code(&self) -> Option<&'static str> {
        self.message
            .map_or((self.kind == Kind::Cause).then_some("job-fails"), |message| message.code)
    }

    /// `line 12`, or `line 12 of node1.log`.
    pub(crate) fn place(&self) -> String {
        match (self.line.number, &self.line.file) {
            (Some(number), Some(file)) => format!("line {number} of {file}"),
            (Some(number), None) => format!("line {number}"),
            (None, _) => "a line".into(),
        }
    }

    /// `line 12: "FileNotFoundError: ..."`, shortened to what fits a headline.
    pub(crate) fn quote(&self) -> String {
        const LONGEST: usize = 200;
        let text = self.line.text.split_whitespace().join(" ");
        let end = if text.chars().count() > LONGEST { "..." } else { "" };
        format!("{}: \"{}{end}\"", self.place(), String::from_iter(text.chars().take(LONGEST)))
    }
}

/// `rank 1 on node1`, `ranks 0-3`, or `a rank on node1`, as far as that is known.
pub(crate) fn who(ranks: &[&Rank]) -> Option<String> {
    let numbers: IdSet = ranks.iter().filter_map(|rank| rank.number).collect();
    let hosts = words::some(ranks.iter().filter_map(|rank| rank.host.as_ref()).unique(), 4);
    let on = if hosts.is_empty() { String::new() } else { format!(" on {hosts}") };
    match numbers.iter().count() {
        0 => (!on.is_empty()).then(|| format!("a rank{on}")),
        1 => Some(format!("rank {numbers}{on}")),
        _ => Some(format!("ranks {numbers}{on}")),
    }
}
