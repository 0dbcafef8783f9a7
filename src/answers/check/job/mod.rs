//! Finds the root of a failure in a job's log.
//!
//! Each rank counts with its first error, since its later ones follow from that. Among the ranks, the
//! [`Kind`] of error that is nearest to a root wins. So the order in which the ranks' lines reached
//! the file never changes who is blamed.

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
    /// Those that are nearest to the root. The first is the one to quote.
    pub(crate) roots: Vec<Error<'a>>,
    pub(crate) survived: Vec<Error<'a>>,
}

impl<'a> Log<'a> {
    pub(crate) fn of(snapshot: &'a Snapshot) -> Option<Self> {
        let run = snapshot.runs.iter().find(|run| run.kind == RunKind::Log)?;
        let lines = run
            .ranks
            .iter()
            .flat_map(|rank| rank.said.iter().map(move |line| Error::new(rank, line)));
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
        // A line with a rank says more than one without, and the job's own error explains any of NCCL's.
        let order = |error: &Error<'_>| {
            let is_anonymous = error.rank.number.is_none() && error.rank.host.is_none();
            (is_anonymous, error.code() != Some("job-fails"), error.code())
        };
        let mut roots = nearest;
        roots.sort_by_key(order);
        roots
    }

    /// Whether no error can be a rank's own, but for its launcher's report.
    fn is_silent(&self, rank: &Rank) -> bool {
        let may_be_own = |error: &&Error<'_>| {
            std::ptr::eq(error.rank, rank)
                || error.rank.number.is_none() && error.rank.pid.is_none()
        };
        let tells = |error: &Error<'_>| match error.kind {
            Kind::Unexplained | Kind::Suspect | Kind::Timeout | Kind::Peer => true,
            Kind::Follows => {
                error.line.text.contains("NCCL error") || is_exception(&error.line.text)
            }
            _ => false,
        };
        !self.errors.iter().filter(may_be_own).any(tells)
    }

    /// The ranks whose own error has the same finding as the one that is quoted.
    pub(crate) fn culprits(&self, root: &Error<'a>) -> Vec<&'a Rank> {
        let alike = self.roots.iter().filter(|error| error.code() == root.code());
        let mut ranks = alike.map(|error| error.rank).collect_vec();
        // An exception without a prefix belongs to the ranks that the launcher then reports.
        if root.kind == Kind::Cause && ranks.iter().all(|rank| rank.number.is_none()) {
            let exited = self.errors.iter().filter(|error| error.kind == Kind::Status);
            let has_no_other = |error: &&Error<'_>| {
                error.rank.said.iter().all(|line| {
                    !matches!(Kind::of(&line.text), Kind::Suspect | Kind::Timeout | Kind::Peer)
                })
            };
            ranks.extend(
                exited
                    .filter(has_no_other)
                    .filter(|error| self.has_only_this_voice(error.rank))
                    .map(|error| error.rank),
            );
        }
        ranks.into_iter().unique_by(|&rank| std::ptr::from_ref(rank)).collect()
    }

    /// Whether no line without a rank tells of waiting for another rank, which could be this one's.
    fn has_only_this_voice(&self, rank: &Rank) -> bool {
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
            Message::in_context(line, &rank.said)
        } else {
            Message::of(&line.text)
        };
        Self { rank, line, kind: message.map_or(own, |message| message.kind), message }
    }

    /// The finding that it gives as a root.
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
