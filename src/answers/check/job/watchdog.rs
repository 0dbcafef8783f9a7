//! Finds the ranks for which the others were waiting when PyTorch's watchdog fired.
//!
//! A rank that prints a timeout was waiting, so it is not the cause. The late rank has enqueued
//! fewer collectives, or prints nothing.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{Error, Log};
use crate::snapshot::Kind;
use crate::util::pattern::Pattern;

static SEQUENCE: Pattern = Pattern::new(r"SeqNum=(\d+)");
static OPERATION: Pattern = Pattern::new(r"OpType=(\w+)");
static ELEMENTS: Pattern = Pattern::new(r"NumelIn=(\d+)");
static ENQUEUED: Pattern = Pattern::new(r"ast\ enqueued\ (?:NCCL\ )?work:\ (-?\d+)");
static GROUP: Pattern = Pattern::new(r"\[PG\ (?:ID\ \d+\ PG\ GUID\ )?(\w+)");

pub(crate) struct Timeout<'a> {
    /// The first timeout line that a watchdog printed.
    pub(crate) first: Error<'a>,
    pub(crate) waiting: BTreeSet<u32>,
    pub(crate) reason: Reason,
}

#[derive(PartialEq)]
pub(crate) enum Reason {
    /// These ranks say that they had not enqueued the collective.
    Late(BTreeSet<u32>),
    /// These few ranks logged no error, while all the others waited.
    Silent(BTreeSet<u32>),
    /// The ranks waited in different collectives. The set has the ranks whose call differs from the
    /// majority's, and is empty if there is no majority.
    Mismatch(BTreeSet<u32>),
    /// Every rank had reached the collective, so the data did not get through.
    AllWaited,
    Unknown,
}

impl<'a> Timeout<'a> {
    pub(crate) fn of(log: &Log<'a>) -> Option<Self> {
        let lines = log.errors.iter().filter(|error| error.kind == Kind::Timeout).collect_vec();
        let caught =
            lines.iter().copied().filter(|error| !ENQUEUED.is_in(&error.line.text)).collect_vec();
        let first = **caught.first().or(lines.first())?;
        let waiting: BTreeSet<u32> = caught.iter().filter_map(|error| error.rank.number).collect();
        let reason = late(&lines, &caught)
            .or_else(|| mismatch(&lines, &caught))
            .unwrap_or_else(|| silent(log, &waiting));
        Some(Self { first, waiting, reason })
    }
}

fn number(pattern: &Pattern, error: &Error<'_>) -> Option<i64> {
    pattern.group(&error.line.text)?.parse().ok()
}

/// The process groups in which some ranks timed out. Each group numbers its collectives separately.
fn groups_of<'a>(lines: &[&Error<'a>], caught: &[&Error<'a>]) -> BTreeSet<&'a str> {
    let waited: BTreeSet<Option<u32>> = caught.iter().map(|error| error.rank.number).collect();
    let own = lines.iter().filter(|error| {
        waited.contains(&error.rank.number) && !error.line.text.contains("dump signal")
    });
    own.filter_map(|error| GROUP.group(&error.line.text)).collect()
}

fn late(lines: &[&Error<'_>], caught: &[&Error<'_>]) -> Option<Reason> {
    let groups = groups_of(lines, caught);
    let awaited = caught
        .iter()
        .filter_map(|error| number(&SEQUENCE, error))
        .min()
        .filter(|_| groups.len() <= 1)?;
    let mut enqueued: BTreeMap<u32, i64> = BTreeMap::new();
    for error in lines {
        let is_comparable = groups.is_empty()
            || GROUP.group(&error.line.text).is_none_or(|own| groups.contains(own));
        if let Some((rank, count)) = error
            .rank
            .number
            .zip(number(&ENQUEUED, error).or(number(&SEQUENCE, error)))
            .filter(|_| is_comparable)
        {
            enqueued.entry(rank).and_modify(|most| *most = count.max(*most)).or_insert(count);
        }
    }
    let late: BTreeSet<u32> =
        enqueued.into_iter().filter(|&(_, count)| count < awaited).map(|(rank, _)| rank).collect();
    (!late.is_empty()).then_some(Reason::Late(late))
}

fn mismatch(lines: &[&Error<'_>], caught: &[&Error<'_>]) -> Option<Reason> {
    let sequence = caught.iter().map(|error| number(&SEQUENCE, error)).all_equal_value();
    if !matches!(sequence, Ok(Some(_))) || groups_of(lines, caught).len() > 1 {
        return None;
    }
    let mut calls: BTreeMap<_, BTreeSet<u32>> = BTreeMap::new();
    for error in caught {
        let operation = OPERATION.group(&error.line.text)?;
        // In these operations it is normal that the two ends make different calls.
        if matches!(operation, "SEND" | "RECV" | "COALESCED") {
            return None;
        }
        let elements =
            number(&ELEMENTS, error).filter(|_| matches!(operation, "ALLREDUCE" | "BROADCAST"));
        calls.entry((operation, elements)).or_default().extend(error.rank.number);
    }
    let all: BTreeSet<u32> = calls.values().flatten().copied().collect();
    let majority = calls.values().find(|ranks| 2 * ranks.len() > all.len());
    (calls.len() > 1)
        .then(|| Reason::Mismatch(majority.map(|most| &all - most).unwrap_or_default()))
}

/// A launcher kills the other ranks as soon as one has timed out. So a silent rank is suspicious
/// only if nearly all the others have logged a timeout.
fn silent(log: &Log<'_>, waiting: &BTreeSet<u32>) -> Reason {
    let Some((&lowest, &highest)) = waiting.first().zip(waiting.last()) else {
        return Reason::Unknown;
    };
    let present = log.run.ranks.iter().filter_map(|rank| rank.number);
    let between = (lowest..=highest).take(4 * waiting.len());
    let with_errors: BTreeSet<u32> = log
        .errors
        .iter()
        .filter(|error| error.kind <= Kind::Peer)
        .filter_map(|error| error.rank.number)
        .collect();
    let silent: BTreeSet<u32> =
        present.chain(between).filter(|rank| !with_errors.contains(rank)).collect();
    match silent.len() {
        0 if log.run.size == Some(waiting.len() as u32) => Reason::AllWaited,
        0 => Reason::Unknown,
        count if count == 1 && waiting.len() > 1 || 4 * count <= waiting.len() => {
            Reason::Silent(silent)
        }
        _ => Reason::Unknown,
    }
}
