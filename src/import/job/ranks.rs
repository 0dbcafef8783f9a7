//! Makes a run of what was read from a log, and one run of the logs of several nodes.

use std::collections::BTreeMap;
use std::mem;

use itertools::Itertools;

use super::{JobLog, Voice, speakers};
use crate::import::build;
use crate::snapshot::{Kind, Line, Rank, Run, RunKind, Snapshot, Source};

impl JobLog {
    /// There is no part if the text is no job's log, and has no error line either.
    pub(in crate::import) fn finish(mut self) -> Option<Snapshot> {
        self.settle();
        let has_errors =
            self.voices.iter().flat_map(|voice| &voice.lines).any(|kept| kept.kind.is_error());
        // A few numbers beside a word such as `float` need not come from nccl-tests.
        self.benchmarks.timings.retain(|timing| self.is_job || timing.rates.len() > 2);
        if !self.is_job && !has_errors && self.benchmarks.timings.is_empty() {
            return None;
        }

        // Where two ranks write at once, a line can start with a garbled name, which no other line has.
        let has_members = self.voices.iter().any(|voice| voice.largest.0 > 0);
        let is_garbled = |voice: &Voice| {
            let facts = voice
                .speaker
                .host
                .as_ref()
                .and_then(|host| self.facts.get(host))
                .map_or(0, BTreeMap::len);
            voice.speaker.rank.is_none()
                && voice.lines.is_empty()
                && voice.largest.0 == 0
                && facts < 2
        };
        self.voices.retain(|voice| !has_members || !is_garbled(voice));

        // A process's rank in the job is its rank in the largest communicator.
        let size = self.voices.iter().map(|voice| voice.largest.0).max().filter(|&size| size > 0);
        let claims = self.voices.iter().map(|voice| {
            voice
                .largest
                .1
                .iter()
                .exactly_one()
                .ok()
                .copied()
                .filter(|_| Some(voice.largest.0) == size)
        });
        let claims = claims.collect_vec();
        let mut speakers = self.voices.iter().map(|voice| voice.speaker.clone()).collect_vec();
        if speakers::are_distinct(
            claims.iter().zip(&speakers).filter_map(|(rank, speaker)| Some(((*rank)?, speaker))),
        ) {
            speakers
                .iter_mut()
                .zip(claims)
                .for_each(|(speaker, rank)| speaker.rank = speaker.rank.or(rank));
        }
        speakers::complete(&mut speakers, self.has_torchrun);

        let ranks = self.voices.into_iter().zip(speakers).map(|(voice, speaker)| Rank {
            number: speaker.rank,
            host: speaker.host,
            pid: speaker.pid,
            has_started: voice.has_started,
            log_lines: voice.lines.into_iter().map(|kept| kept.line).collect(),
            ..Rank::default()
        });
        let mut ranks = joined(ranks);
        for rank in &mut ranks {
            if let Some(facts) = rank.host.as_ref().and_then(|host| self.facts.remove(host)) {
                rank.read_facts(&facts.into_values().collect::<String>());
            }
        }
        let mut part = build::blank(Source::ProgramLog);
        if self.benchmarks.is_overfull {
            part.leave_unread("the text has too many runs of nccl-tests to read them all".into());
        }
        part.runs.push(Run {
            size,
            timings: self.benchmarks.timings,
            ..Run::new(RunKind::Log, ranks)
        });
        Some(part)
    }
}

/// Makes one run of all the logs among some runs, and drops the lines on which nothing rests.
pub(in crate::import) fn unite(runs: &mut Vec<Run>) {
    let Some(mut run) =
        runs.extract_if(.., |run| run.kind == RunKind::Log).reduce(|mut all, run| {
            all.ranks.extend(run.ranks);
            all.timings.extend(run.timings);
            Run { size: all.size.max(run.size), ..all }
        })
    else {
        return;
    };
    run.ranks = joined(mem::take(&mut run.ranks).into_iter());
    let lines = run.ranks.iter().flat_map(|rank| &rank.log_lines);
    if lines.filter(|line| !line.survived).any(|line| Kind::of(&line.text) <= Kind::Signal) {
        // Any line may hold a secret. Beside a cause, a rank's first consequence is all that counts.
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

/// One record for each rank, and for each process whose rank is not known.
fn joined(records: impl Iterator<Item = Rank>) -> Vec<Rank> {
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
