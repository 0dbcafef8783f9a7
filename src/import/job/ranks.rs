//! Builds a run from what was read from a log, and merges the logs of several nodes into one run.

use std::collections::BTreeMap;
use std::mem;

use itertools::Itertools;

use super::{JobLog, WriterLog, writers};
use crate::import::build;
use crate::snapshot::{Kind, Line, Rank, Run, RunKind, Snapshot, Source};

impl JobLog {
    /// Returns `None` if the text is not a job's log and has neither an error line nor a timing.
    pub(in crate::import) fn finish(mut self) -> Option<Snapshot> {
        self.settle();
        let has_errors =
            self.logs.iter().flat_map(|log| &log.lines).any(|kept| kept.kind.is_error());
        // A few numbers beside a word such as `float` need not come from nccl-tests.
        self.benchmarks.timings.retain(|timing| self.is_job || timing.rates.len() > 2);
        if !self.is_job && !has_errors && self.benchmarks.timings.is_empty() {
            return None;
        }

        // When two ranks write at once, a line can start with a garbled host name that appears in
        // no other line. Such writers are dropped.
        let has_members = self.logs.iter().any(|log| log.largest_communicator.0 > 0);
        let is_garbled = |log: &WriterLog| {
            let facts = log
                .writer
                .host
                .as_ref()
                .and_then(|host| self.facts.get(host))
                .map_or(0, BTreeMap::len);
            log.writer.rank.is_none()
                && log.lines.is_empty()
                && log.largest_communicator.0 == 0
                && facts < 2
        };
        self.logs.retain(|log| !has_members || !is_garbled(log));

        // A process's rank in the job is its rank in the largest communicator.
        let size =
            self.logs.iter().map(|log| log.largest_communicator.0).max().filter(|&size| size > 0);
        let claims = self.logs.iter().map(|log| {
            log.largest_communicator
                .1
                .iter()
                .exactly_one()
                .ok()
                .copied()
                .filter(|_| Some(log.largest_communicator.0) == size)
        });
        let claims = claims.collect_vec();
        let mut writers = self.logs.iter().map(|log| log.writer.clone()).collect_vec();
        if writers::are_distinct(
            claims.iter().zip(&writers).filter_map(|(rank, writer)| Some(((*rank)?, writer))),
        ) {
            writers
                .iter_mut()
                .zip(claims)
                .for_each(|(writer, rank)| writer.rank = writer.rank.or(rank));
        }
        writers::complete(&mut writers, self.has_torchrun);

        let ranks = self.logs.into_iter().zip(writers).map(|(log, writer)| Rank {
            number: writer.rank,
            host: writer.host,
            pid: writer.pid,
            has_started: log.has_started,
            log_lines: log.lines.into_iter().map(|kept| kept.line).collect(),
            ..Rank::default()
        });
        let mut ranks = merged(ranks);
        for rank in &mut ranks {
            if let Some(facts) = rank.host.as_ref().and_then(|host| self.facts.remove(host)) {
                rank.read_facts(&facts.into_values().collect::<String>());
            }
        }
        let mut part = build::blank(Source::ProgramLog);
        if self.benchmarks.has_too_many_tests {
            part.leave_unread(
                "the text contains too many runs of nccl-tests to read them all".into(),
            );
        }
        part.runs.push(Run {
            size,
            timings: self.benchmarks.timings,
            ..Run::new(RunKind::Log, ranks)
        });
        Some(part)
    }
}

/// Merges all runs that come from logs into one, and drops the lines that no finding needs.
pub(in crate::import) fn merge_logs(runs: &mut Vec<Run>) {
    let Some(mut run) =
        runs.extract_if(.., |run| run.kind == RunKind::Log).reduce(|mut all, run| {
            all.ranks.extend(run.ranks);
            all.timings.extend(run.timings);
            Run { size: all.size.max(run.size), ..all }
        })
    else {
        return;
    };
    run.ranks = merged(mem::take(&mut run.ranks).into_iter());
    let lines = run.ranks.iter().flat_map(|rank| &rank.log_lines);
    if lines.filter(|line| !line.survived).any(|line| Kind::of(&line.text) <= Kind::Signal) {
        // Any line may contain a secret, so keep as few as possible. Once a cause is known, only
        // the first of the errors that follow from it is needed for each rank.
        for rank in &mut run.ranks {
            let mut has_consequence = false;
            rank.log_lines.retain(|line| match Kind::of(&line.text) {
                kind if line.survived || kind == Kind::Unknown => false,
                Kind::Exit | Kind::Follows => !mem::replace(&mut has_consequence, true),
                _ => true,
            });
        }
    }
    runs.push(run);
}

/// Merges the records into one for each rank, and one for each process whose rank is unknown.
fn merged(records: impl Iterator<Item = Rank>) -> Vec<Rank> {
    let mut all: BTreeMap<_, Rank> = BTreeMap::new();
    for record in records {
        let process = record.number.is_none().then(|| (record.host.clone(), record.pid));
        let known = all.entry((process, record.number)).or_default();
        // The record with NCCL's facts is the one to keep.
        let (mut own, other) = if known.version.is_none() && known.interfaces.is_empty() {
            (record, mem::take(known))
        } else {
            (mem::take(known), record)
        };
        own.log_lines.extend(other.log_lines);
        *known = Rank {
            host: other
                .host
                .clone()
                .filter(|_| other.has_started.is_some())
                .or(own.host)
                .or(other.host),
            pid: own.pid.or(other.pid),
            has_started: own.has_started.max(other.has_started),
            ..own
        };
    }
    let place = |line: &Line| (line.file.clone(), line.number);
    all.values_mut().for_each(|rank| rank.log_lines.sort_by_key(place));
    all.into_values().collect()
}
