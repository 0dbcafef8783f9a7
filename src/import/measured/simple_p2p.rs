//! Reads simpleP2P. Each GPU of the first pair that claims peer access reads the other's buffer,
//! and the result of both reads is checked once.

use itertools::Itertools;

use super::{Measurement, ordinal};
use crate::import::parts::{after, mentions};
use crate::snapshot::{
    Attempt, Damage, Delivery, Mechanism, Program, Shape, Snapshot, Source, Way,
};

const CLAIM: &str = "Peer access from ";
const START: &str = "Enabling peer access between GPU";
const WRONG: &str = "Verification error @ element ";

pub(in crate::import) fn read(text: &str) -> Option<Snapshot> {
    let start =
        [CLAIM, START, WRONG].iter().filter_map(|mark| mentions(text, mark).next()).min()?;
    let mut found = Measurement::new(Source::SimpleP2p);
    for ([from, to], access) in after(text, CLAIM).filter_map(claim) {
        for (gpu, name) in [from, to] {
            found.describe(gpu, name, None);
        }
        found.claim(from.0, to.0, access);
    }
    let mut runs = mentions(text, START).chain([text.len()]).tuple_windows().peekable();
    if runs.peek().is_none() && mentions(text, WRONG).next().is_some() {
        found.doubt("shows wrong data, but is cut off before it names the GPUs");
    } else if runs.peek().is_none() && found.claims.values().any(|claim| claim.access) {
        found.doubt("ends before the test starts");
    }
    for (start, end) in runs {
        add_run(&mut found, &text[start + START.len()..end]);
    }
    found.note_errors(&text[start..]);
    found.into_snapshot(Some(Program::SimpleP2p))
}

/// Parses `NVIDIA A30 (GPU0) -> NVIDIA A30 (GPU1) : Yes`.
fn claim(line: &str) -> Option<([(u32, &str); 2], bool)> {
    let (ends, answer) = line.split_once(" : ")?;
    let (from, to) = ends.split_once("->")?;
    let [from, to] = [from, to].map(|end| {
        let (name, number) = end.trim().strip_suffix(')')?.rsplit_once("(GPU")?;
        Some((ordinal(number)?, name))
    });
    let access = match answer.split_whitespace().next()? {
        "Yes" => true,
        "No" => false,
        _ => return None,
    };
    Some(([from?, to?], access))
}

fn add_run(found: &mut Measurement, run: &str) {
    let ends = run.split_once("...").and_then(|(ends, _)| ends.split_once(" and GPU"));
    let pair = ends.and_then(|(a, b)| ordinal(a).zip(ordinal(b))).filter(|(a, b)| a != b);
    let errors = after(run, WRONG).collect_vec();
    let delivery = if !errors.is_empty() || run.to_lowercase().contains("test failed") {
        Some(Delivery::Wrong(damage(&errors)))
    } else {
        run.contains("Test passed").then_some(Delivery::Ok)
    };
    if pair.is_none() || delivery.is_none() {
        found.doubt("ends before the test result: the program hung, or the text is cut off");
    }
    let Some((a, b)) = pair else { return };
    // simpleP2P copies in both directions in turn, and its "GB" are really GiB.
    let rate = after(run, "cudaMemcpy between ")
        .find_map(|line| line.split_once(": ")?.1.split_once("GB/s")?.0.parse::<f32>().ok());
    let gb_per_s = rate
        .filter(|rate| rate.is_finite())
        .map(|rate| (f64::from(rate) * 107.374).round() / 100.0);
    for (from, to) in [(a, b), (b, a)] {
        found.claim(from, to, true);
        if gb_per_s.is_some() {
            found.record(
                from,
                Some(to),
                Mechanism::InProcess,
                Way::CopyWrite,
                Attempt { delivery: Delivery::Unchecked, gb_per_s },
            );
        }
        if let Some(delivery) = delivery.clone() {
            found.record(from, Some(to), Mechanism::InProcess, Way::KernelRead, delivery.into());
        }
    }
}

/// Describes the wrong data from lines such as `1: val = nan, ref = 4.000000`. simpleP2P prints
/// only about a dozen of them.
fn damage(errors: &[&str]) -> Damage {
    let word = |line: &str, key: &str| {
        line.split_once(key)?.1.split([',', ' ']).next()?.parse::<f32>().ok()
    };
    let all = |is: fn(f32) -> bool| {
        !errors.is_empty() && errors.iter().filter_map(|line| word(line, "val = ")).all(is)
    };
    let first = errors.first().copied().unwrap_or_default();
    let shape = if all(f32::is_nan) {
        Shape::AllOnes
    } else if all(|value| value == 0.0) {
        Shape::Zeros
    } else {
        Shape::Garbage
    };
    Damage {
        shape,
        wrong_words: errors.len() as u64,
        of_words: Some(Damage::SAMPLE),
        first_offset: first
            .split(':')
            .next()
            .and_then(|index| index.parse::<u32>().ok())
            .map_or(0, |index| 4 * u64::from(index)),
        expected: word(first, "ref = ").map_or(0, f32::to_bits),
        found: word(first, "val = ").map_or(0, f32::to_bits),
        mirrored: false,
    }
}
