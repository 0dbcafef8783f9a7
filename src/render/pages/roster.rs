//! The lists of nodes and unreadable files that all fleet reports share.

use serde_json::{Value, json};

use super::junit::{Entry, Grade};
use super::{Page, Tone};
use crate::answers::fleet::{NodeId, Roster};
use crate::util::words;

/// The maximum number of nodes that a line names. The rest are counted, and the JSON has them all.
pub(super) const MOST: usize = 16;

pub(super) fn some(roster: &Roster, nodes: &[NodeId]) -> String {
    words::some(roster.names(nodes), MOST)
}

pub(super) fn add_unreadable(page: &mut Page, roster: &Roster) {
    page.gap();
    for (node, cause) in roster.unreadable() {
        page.lead(Tone::Caution.of(format!("Cannot read {}:", roster.file(node))), cause);
    }
}

pub(super) fn unreadable_json(roster: &Roster) -> impl Iterator<Item = Value> {
    roster.unreadable().map(|(node, cause)| json!({ "file": roster.file(node), "reason": cause }))
}

pub(super) fn unreadable_cases(roster: &Roster) -> impl Iterator<Item = Entry> {
    roster.unreadable().map(|(node, cause)| Entry {
        name: roster.file(node).into(),
        grade: Grade::Failed,
        message: cause.into(),
    })
}
