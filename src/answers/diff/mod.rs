//! What changed between two snapshots, and which nodes of a fleet differ from the others.

mod census;
mod facts;
mod figures;
mod groups;
mod layout;
mod matching;
mod profile;
mod reason;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub(crate) use census::Grouping;
use facts::{Difference, Slot, Subject};
pub(crate) use facts::{Topic, Value};
use figures::Gaps;
pub(crate) use groups::Groups;
use profile::Names;
pub(crate) use profile::{Name, Profile};
use reason::Obstacle;

use crate::answers::check::taken;
use crate::answers::fleet::Domain;
use crate::answers::{Answer, Unknown};
use crate::topology::{Device, Topology};
use crate::util::words;

/// The comparison of two machines, or of one machine at two times.
pub(crate) struct Changes {
    pub(crate) before: String,
    pub(crate) after: String,
    pub(crate) changes: Vec<ChangedFact>,
    /// What only one side could read.
    pub(crate) one_sided: BTreeSet<Topic>,
    unknowns: Vec<Unknown>,
}

/// One fact that differs.
#[derive(Clone, Debug)]
pub(crate) struct ChangedFact {
    pub(crate) topic: Topic,
    /// What the fact is about. It is empty for the whole machine, and otherwise has one function or
    /// a pair.
    pub(crate) functions: Vec<Name>,
    pub(crate) before: Value,
    pub(crate) after: Value,
}

impl ChangedFact {
    fn of_domain(before: Domain, after: Domain) -> Self {
        let [before, after] = [before, after].map(|domain| Value::Text(domain.to_string()));
        Self { topic: Topic::NvlinkDomain, functions: Vec::new(), before, after }
    }
}

impl Changes {
    /// Each side comes with the name to show for it.
    pub(crate) fn new(sides: [(String, &Topology<'_>); 2]) -> Self {
        let (by_topo, with_drivers) = {
            let origin = &sides[1].1.snapshot.origin;
            (origin.has_sysfs(), !sides[1].1.snapshot.nvml.is_not_collected())
        };
        let machines = [sides[0].1, sides[1].1];
        let [(before, old), (after, mut new)] =
            sides.map(|(name, side)| (name, Profile::new(side)));
        new.align_with(&old.layout);
        let mut unknowns = Vec::new();
        for (name, side) in [(&before, &old), (&after, &new)] {
            if let Some((reason, details)) = &side.reason {
                unknowns.push(Unknown::gap(reason.into_str(), format!("{name}: {details}")));
            }
        }
        let unread_now = new.facts.unread(&old.facts);
        // A missing fact is a gap only if topo tried to read it. It did not for another tool's
        // text, or for a driver's facts if it was told not to load the driver.
        let was_tried = |topic: &&Topic| {
            by_topo && !topic.needs_the_live_test() && (with_drivers || !topic.needs_the_driver())
        };
        let lost = words::list(unread_now.iter().filter(was_tried).map(|topic| topic.into_str()));
        if !lost.is_empty() && unknowns.is_empty() {
            let hint = if unread_now.contains(&Topic::Acs) { "; ACS needs root" } else { "" };
            let text = format!("{after}: {lost} could not be read, and may have changed{hint}");
            unknowns.push(Unknown::gap("unread", text));
        }
        let mut one_sided = &old.facts.unread(&new.facts) | &unread_now;
        if old.figures.has_no_comparable_rate(&new.figures) {
            one_sided.insert(Topic::Bandwidth);
        }
        let (differences, gaps) = (
            old.facts.differences(&new.facts),
            old.figures.gaps(&new.figures, seconds_between(machines)),
        );
        let mut changes = named(&differences, &gaps, [&old.names, &new.names]);
        changes.extend(replaced_cards(machines));
        if let [Some(was), Some(is)] =
            [&old, &new].map(|side| Some(side.membership.as_ref()?.domain))
        {
            let are_two_racks =
                was.can_span_nodes() && is.can_span_nodes() && was.cluster != is.cluster;
            let is_on_one_board = !was.can_span_nodes() && !is.can_span_nodes();
            if was != is && !are_two_racks && !is_on_one_board {
                changes.push(ChangedFact::of_domain(was, is));
            }
        }
        Self { before, after, changes, one_sided, unknowns }
    }
}

/// Whether two snapshots are of one machine: they have a GPU in common, or else the host's name.
fn is_one_machine([old, new]: [&Topology<'_>; 2]) -> bool {
    let mut uuids = old.gpus().iter().filter_map(Device::uuid);
    let name = old.snapshot.host.name.known();
    uuids.any(|uuid| new.gpus().iter().any(|gpu| gpu.uuid() == Some(uuid)))
        || name.is_some() && name == new.snapshot.host.name.known()
}

/// The time between two snapshots of one machine.
fn seconds_between(machines: [&Topology<'_>; 2]) -> Option<f64> {
    let [old, new] = machines.map(taken);
    let between = new?.duration_since(old?).ok()?;
    is_one_machine(machines).then_some(between.as_secs_f64())
}

/// The addresses at which one machine now has a GPU with another UUID.
fn replaced_cards(machines @ [old, new]: [&Topology<'_>; 2]) -> Vec<ChangedFact> {
    let replaced = |gpu: &Device| {
        let now = new.gpus().iter().find(|other| other.id == gpu.id && gpu.bus_id().is_some())?;
        let [before, after] = [gpu.uuid()?, now.uuid()?].map(|uuid| Value::Text(uuid.into()));
        let functions = vec![Name { id: gpu.id, alias: Some(gpu.title()) }];
        (before != after).then_some(ChangedFact { topic: Topic::Card, functions, before, after })
    };
    if is_one_machine(machines) {
        old.gpus().iter().filter_map(replaced).collect()
    } else {
        Vec::new()
    }
}

impl Answer for Changes {
    fn found(&self) -> bool {
        !self.changes.is_empty()
    }

    fn unknowns(&self) -> Vec<Unknown> {
        self.unknowns.clone()
    }
}

/// Names each function as the second machine does, if that machine has it. At an unchanged address
/// the first machine's alias is kept, because a missing GPU shifts the numbers of the rest.
fn named(
    differences: &[Difference<'_>],
    gaps: &Gaps,
    [before, after]: [&Names; 2],
) -> Vec<ChangedFact> {
    let name = |slot: Slot| match (before.get(&slot), after.get(&slot), slot) {
        (Some(old), Some(new), _) if old.id == new.id && old.alias.is_some() => Some(old.clone()),
        (_, Some(name), _) | (Some(name), ..) => Some(name.clone()),
        (.., Slot::At(id)) => Some(Name { id, alias: None }),
        (.., Slot::Extra(_)) => None,
    };
    let change = |topic: Topic, subject: Subject, before: Value, after: Value| {
        let mut functions: Vec<Name> = subject.slots().filter_map(name).collect();
        if matches!(subject, Subject::Pair(..)) {
            functions.sort_by_key(|name| name.id);
        }
        ChangedFact { topic, functions, before, after }
    };
    let mut changes = Vec::new();
    for &((topic, subject), old, new) in differences {
        changes.push(change(topic, subject, old.clone(), new.clone()));
    }
    for (&(subject, measure), &(old, new)) in gaps {
        changes.push(change(measure.topic(), subject, measure.value(old), measure.value(new)));
    }
    changes.sort_by_key(|change| change.topic);
    changes
}
