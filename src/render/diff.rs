//! The result of `topo diff`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::junit::{self, Case, Outcome};
use super::{Page, Tone};
use crate::diff::{Change, Group, Subject};
use crate::words;

/// How many names a line lists before it only counts. JSON has them all.
const MOST: usize = 8;

/// Two snapshots, held against each other.
pub(crate) struct Changes<'a> {
    pub(crate) before: &'a str,
    pub(crate) after: &'a str,
    pub(crate) changes: &'a [Change],
    /// The facts that only one side could read.
    pub(crate) one_sided: BTreeSet<&'static str>,
}

/// Many, and the files that could not be read.
pub(crate) struct Groups<'a> {
    pub(crate) groups: &'a [Group],
    pub(crate) unreadable: &'a [(String, String)],
}

impl Changes<'_> {
    fn summary(&self) -> String {
        let (before, after) = (self.before, self.after);
        match self.changes.len() {
            0 => format!("No difference between {before} and {after}."),
            count => format!("{} from {before} to {after}:", words::count(count, "difference")),
        }
    }

    pub(crate) fn page(&self) -> Page {
        let mut page = Page::default();
        page.text(if self.changes.is_empty() { Tone::Good } else { Tone::Bad }.of(self.summary()));
        add(&mut page, self.changes);
        if !self.one_sided.is_empty() {
            let names = words::list(&self.one_sided);
            page.gap().lead(
                Tone::Caution.of("Not compared:"),
                format!("only one side could read {names}."),
            );
        }
        page
    }

    pub(crate) fn json(&self) -> Value {
        json!({ "before": self.before, "after": self.after, "differences": differences(self.changes), "not_compared": self.one_sided })
    }

    pub(crate) fn junit(&self) -> String {
        junit::report("topo diff", [("diff", vec![case(self.after, self.changes)])])
    }
}

impl Groups<'_> {
    pub(crate) fn page(&self) -> Page {
        let mut page = Page::default();
        let total: usize = self.groups.iter().map(|group| group.nodes.len()).sum();
        let odd: usize = self.groups.iter().skip(1).map(|group| group.nodes.len()).sum();
        page.text(match (odd, total) {
            (_, 0) => Tone::Caution.of("No snapshot could be read."),
            (0, _) if self.unreadable.is_empty() => {
                Tone::Good.of(format!("Odd nodes: 0 of {total}."))
            }
            _ if self.unreadable.is_empty() => {
                Tone::Bad.of(format!("Odd nodes: {odd} of {total}."))
            }
            _ => Tone::Bad.of(format!(
                "Odd nodes: {odd} of {total}; unreadable files: {}.",
                self.unreadable.len()
            )),
        });
        for (index, group) in self.groups.iter().enumerate() {
            let role = if index == 0 { ", the largest group" } else { "" };
            let title = format!("{}{role}:", words::count(group.nodes.len(), "node"));
            page.gap().lead(Tone::Strong.of(title), words::some(&group.nodes, MOST));
            add(&mut page, &group.changes);
        }
        page.gap();
        for (file, cause) in self.unreadable {
            page.lead(Tone::Caution.of(format!("Unreadable, {file}:")), cause);
        }
        page
    }

    pub(crate) fn json(&self) -> Value {
        let groups = self.groups.iter().map(
            |group| json!({ "nodes": group.nodes, "differences": differences(&group.changes) }),
        );
        let unreadable =
            self.unreadable.iter().map(|(file, cause)| json!({ "file": file, "reason": cause }));
        json!({ "groups": groups.collect::<Value>(), "unreadable": unreadable.collect::<Value>() })
    }

    pub(crate) fn junit(&self) -> String {
        let nodes = self
            .groups
            .iter()
            .flat_map(|group| group.nodes.iter().map(|node| case(node, &group.changes)));
        let unreadable = self.unreadable.iter();
        let unreadable = unreadable.map(|(file, cause)| Case {
            name: file.clone(),
            outcome: Outcome::Failed,
            message: cause.clone(),
        });
        junit::report("topo diff", [("diff", nodes.chain(unreadable).collect())])
    }
}

fn add(page: &mut Page, changes: &[Change]) {
    for change in changes {
        page.item(Tone::Strong.of(format!("{}:", change.fact)), sentence(change));
    }
}

fn sentence(change: &Change) -> String {
    let subjects = change.subjects.iter().filter(|(subject, _)| *subject != Subject::Machine);
    let subjects = words::some(subjects.map(|(_, name)| name), MOST);
    let at = if subjects.is_empty() { "" } else { " for " };
    format!("{} -> {}{at}{subjects}", change.before, change.after)
}

fn differences(changes: &[Change]) -> Value {
    let one = |change: &Change, subject: Subject| -> Value {
        let devices = match subject {
            Subject::Machine => vec![],
            Subject::Function(id) => vec![id],
            Subject::Pair(a, b) => vec![a, b],
        };
        json!({ "what": change.fact, "devices": devices, "before": change.before, "after": change.after })
    };
    changes
        .iter()
        .flat_map(|change| change.subjects.iter().map(move |&(subject, _)| one(change, subject)))
        .collect()
}

fn case(node: &str, changes: &[Change]) -> Case {
    Case {
        name: node.into(),
        outcome: if changes.is_empty() { Outcome::Passed } else { Outcome::Failed },
        message: words::join(
            changes.iter().map(|change| format!("{}: {}", change.fact, sentence(change))),
            "; ",
        ),
    }
}
