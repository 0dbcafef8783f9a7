//! The result of `topo diff`.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::json;

use super::junit::{self, Entry, Grade};
use super::{Export, Format, Page, Tone, roster};
use crate::answers::Answer;
use crate::answers::diff::{ChangedFact, Changes, Groups, Name, Topic, Value};
use crate::answers::fleet::NodeId;
use crate::util::json::Object;
use crate::util::words;

/// The maximum number of devices that a line names. The rest are counted, and the JSON has them
/// all.
const MOST: usize = 8;

impl Export for Changes {
    fn page(&self) -> Page {
        let (before, after, lines) = (&self.before, &self.after, lines(&self.changes));
        let mut page = Page::default();
        page.text(if self.found() {
            let count = words::count(lines.len(), "difference");
            Tone::Bad.of(format!("{count} from {before} to {after}:"))
        } else if self.unknowns().is_empty() {
            Tone::Good.of(format!("No difference between {before} and {after}."))
        } else {
            Tone::Caution.of(format!(
                "{before} and {after} could not be compared in full. The facts that both contain \
                 are the same."
            ))
        });
        add(&mut page, lines);
        if !self.one_sided.is_empty() {
            let topics = words::list(self.one_sided.iter().map(|topic| topic.into_str()));
            let text = format!("only one of the two has data on {topics}.");
            page.gap().lead(Tone::Caution.of("Not compared:"), text);
        }
        page
    }

    fn json(&self) -> Object {
        Object::default()
            .with("before", &self.before)
            .with("after", &self.after)
            .with("differences", differences(&self.changes))
            .with_list("not_compared", self.one_sided.iter().map(|topic| topic.into_str()).sorted())
    }

    fn special(&self, format: Format) -> Result<String, String> {
        let mut case = case(&self.after, &self.changes);
        if !self.found() && !self.unknowns().is_empty() {
            case.grade = Grade::Skipped;
            case.message = self.unknowns().iter().map(|unknown| &unknown.text).join("; ");
        }
        match format {
            Format::Junit => Ok(junit::report("topo diff", [("diff", vec![case])])),
            _ => Err(format.lacking()),
        }
    }
}

impl Export for Groups {
    const SHOWS_UNKNOWNS: bool = true;

    fn page(&self) -> Page {
        let mut page = Page::default();
        let tone = match (self.found(), self.unknowns().is_empty()) {
            (true, _) => Tone::Bad,
            (false, true) => Tone::Good,
            (false, false) => Tone::Caution,
        };
        page.text(tone.of(self.summary()));
        let count = |nodes: &[NodeId]| words::count(nodes.len(), "node");
        for group in &self.groups {
            let role = if group.differs() { "" } else { ", the largest group" };
            let title = Tone::Strong.of(format!("{}{role}:", count(&group.nodes)));
            page.gap().lead(title, roster::some(&self.roster, &group.nodes));
            add(&mut page, lines(&group.changes));
            if !group.differs() && self.reference_is_faulty {
                let text =
                    "the live test failed on them. Run `topo check` on these files to see why.";
                page.item(Tone::Bad.of("These nodes match each other, but are not healthy:"), text);
            }
        }
        for (reason, apart) in &self.set_apart {
            let title =
                Tone::Caution.of(format!("{} could not be fully compared:", count(&apart.nodes)));
            page.gap().lead(title, roster::some(&self.roster, &apart.nodes));
            let text = match apart.details.len() {
                0 => reason.to_string(),
                1..=3 => apart.details.iter().join("; "),
                _ => format!("{}; and more", apart.details.iter().take(3).join("; ")),
            };
            page.item(Tone::Strong.of(format!("{}:", reason.into_str())), text);
        }
        if !self.unread.is_empty() {
            let unread = self.unread.iter().map(|(topic, &nodes)| {
                format!("{} on {}", topic.into_str(), words::count(nodes, "node"))
            });
            page.gap().lead(Tone::Caution.of("Not compared:"), format!("{}.", words::list(unread)));
        }
        roster::add_unreadable(&mut page, &self.roster);
        page
    }

    fn json(&self) -> Object {
        let names = |nodes: &[NodeId]| self.roster.names(nodes).collect::<serde_json::Value>();
        let groups = self.groups.iter().map(
            |group| json!({ "nodes": names(&group.nodes), "differences": differences(&group.changes) }),
        );
        let set_apart = self.set_apart.iter().map(|(reason, apart)| {
            json!({ "reason": reason.into_str(), "nodes": names(&apart.nodes), "details": apart.details })
        });
        Object::default()
            .with_list("groups", groups)
            .with_list("set_apart", set_apart)
            .with_list("not_compared", self.unread.keys().map(|topic| topic.into_str()).sorted())
            .with_list("unreadable", roster::unreadable_json(&self.roster))
    }

    fn special(&self, format: Format) -> Result<String, String> {
        match format {
            Format::Junit => Ok(self.junit()),
            _ => Err(format.lacking()),
        }
    }
}

impl Groups {
    fn summary(&self) -> String {
        if self.roster.readable() == 0 {
            return "No file could be read.".into();
        }
        let differing: usize =
            self.groups.iter().filter(|g| g.differs()).map(|g| g.nodes.len()).sum();
        let set_apart = self.set_apart.values().map(|apart| apart.nodes.len()).sum();
        let others = [
            ("not fully compared", set_apart),
            ("unreadable files", self.roster.unreadable().len()),
        ];
        let others = others.iter().filter(|(_, count)| *count > 0);
        let others = others.map(|(what, count)| format!("; {what}: {count}")).join("");
        format!(
            "Nodes that differ from the largest group: {differing} of {}{others}.",
            self.roster.readable()
        )
    }

    fn junit(&self) -> String {
        let mut cases = BTreeMap::new();
        for (reason, apart) in &self.set_apart {
            for &node in &apart.nodes {
                let (name, message) = (self.roster.name(node), reason.to_string());
                cases.insert(node, Entry { name, grade: Grade::Skipped, message });
            }
        }
        for group in &self.groups {
            for &node in &group.nodes {
                cases.insert(node, case(&self.roster.name(node), &group.changes));
            }
        }
        let cases = cases.into_values().chain(roster::unreadable_cases(&self.roster));
        junit::report("topo diff", [("diff", cases.collect())])
    }
}

fn add(page: &mut Page, lines: Vec<(Topic, String)>) {
    for (topic, sentence) in lines {
        page.item(Tone::Strong.of(format!("{}:", topic.into_str())), sentence);
    }
}

/// Gives one sentence for each group of equal changes. Bandwidth changes are grouped as a range.
fn lines(changes: &[ChangedFact]) -> Vec<(Topic, String)> {
    let mut kinds: BTreeMap<_, Vec<&ChangedFact>> = BTreeMap::new();
    for change in changes {
        let values = (change.topic != Topic::Bandwidth).then_some((&change.before, &change.after));
        let kind = (change.topic, values, change.functions.len(), change.before < change.after);
        kinds.entry(kind).or_default().push(change);
    }
    let sentence = |alike: &[&ChangedFact]| {
        let before = range(alike.iter().map(|change| &change.before));
        let after = range(alike.iter().map(|change| &change.after));
        let subjects = words::some(alike.iter().filter_map(|change| subject(change)), MOST);
        let at = if subjects.is_empty() { "" } else { " for " };
        format!("{before} -> {after}{at}{subjects}")
    };
    kinds.iter().map(|(&(topic, ..), alike)| (topic, sentence(alike))).collect()
}

fn range<'a>(values: impl Iterator<Item = &'a Value>) -> String {
    let ends = values.minmax().into_option().into_iter().flat_map(|(least, most)| [least, most]);
    ends.map(Value::to_string).dedup().join(" to ")
}

fn subject(change: &ChangedFact) -> Option<String> {
    let short = |name: &Name| name.alias.clone().unwrap_or_else(|| name.id.to_string());
    Some(match &change.functions[..] {
        [] => return None,
        [gpu] if change.topic == Topic::Bandwidth => format!("{}-host", short(gpu)),
        [Name { id, alias: Some(alias) }] if id.address().is_some() => format!("{alias} ({id})"),
        names => names.iter().map(short).join("-"),
    })
}

fn differences(changes: &[ChangedFact]) -> serde_json::Value {
    let difference = |change: &ChangedFact| {
        json!({
            "what": change.topic.into_str(),
            "devices": change.functions.iter().map(|name| name.id).collect_vec(),
            "before": change.before.to_string(),
            "after": change.after.to_string(),
        })
    };
    changes.iter().map(difference).collect()
}

fn case(node: &str, changes: &[ChangedFact]) -> Entry {
    let lines = lines(changes).into_iter();
    Entry {
        name: node.into(),
        grade: if changes.is_empty() { Grade::Passed } else { Grade::Failed },
        message: lines
            .map(|(topic, sentence)| format!("{}: {sentence}", topic.into_str()))
            .join("; "),
    }
}
