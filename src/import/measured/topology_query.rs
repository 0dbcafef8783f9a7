//! Reads topologyQuery. It lists the pairs that have peer access, and then each GPU against the
//! CPU.

use itertools::Itertools;

use super::{Measurement, ordinal};
use crate::import::parts::{after, mentions};
use crate::snapshot::{Snapshot, Source};

const ARROW: &str = " <-> ";

pub(in crate::import) fn read(text: &str) -> Option<Snapshot> {
    mentions(text, "* Atomic Supported:").next()?;
    let mut found = Measurement::new(Source::TopologyQuery);
    let mut listed_last = Vec::new();
    for (start, end) in mentions(text, ARROW).chain([text.len()]).tuple_windows() {
        let before = text[..start].trim_end_matches(|c: char| c.is_ascii_digit());
        let Some(from) = ordinal(&text[before.len()..start]).filter(|_| before.ends_with("GPU"))
        else {
            continue;
        };
        let Some((other, entry)) =
            text[start..end].strip_prefix(ARROW).and_then(|rest| rest.split_once(':'))
        else {
            continue;
        };
        if other == "CPU" {
            listed_last.push(from);
        }
        let Some(to) = other.strip_prefix("GPU").and_then(ordinal) else { continue };
        found.claim(from, to, true);
        let value = |key: &str| {
            after(entry, key)
                .next()
                .and_then(|rest| rest.split_whitespace().next())
                .map(String::from)
        };
        if let Some(claim) = found.claims.get_mut(&(from, to)) {
            claim.rank = claim.rank.or(value("Perf Rank:").and_then(|rank| rank.parse().ok()));
            claim.atomics =
                claim.atomics.or(value("Atomic Supported:").map(|answer| answer != "no"));
        }
    }
    let Some(last) = listed_last.into_iter().max() else {
        found.doubt("is cut off, so a pair that it does not list may have peer access");
        return found.into_snapshot(None);
    };
    found.count(last as usize + 1);
    // Where only one direction is missing, the text has more likely lost its start.
    for [a, b] in found.gpus.keys().copied().collect_vec().into_iter().array_combinations() {
        if !found.claims.contains_key(&(a, b)) && !found.claims.contains_key(&(b, a)) {
            found.claim(a, b, false);
            found.claim(b, a, false);
        }
    }
    found.into_snapshot(None)
}
