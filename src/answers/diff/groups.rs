//! Groups the nodes of a fleet that are alike, in time linear in their number.
//!
//! "Alike" is not transitive where some nodes could read less than others, so nodes are not
//! compared with each other. Each is compared with one reference, and those that differ from it in
//! the same way form a group.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use itertools::Itertools;

use super::census::{Condition, Grouping, Members};
use super::facts::{Facts, Key, Topic, Value};
use super::profile::Names;
use super::{ChangedFact, Obstacle, named};
use crate::answers::fleet::{Domains, NodeId, Roster};
use crate::answers::{Answer, Unknown};
use crate::util::words;

/// The comparison of many machines.
pub(crate) struct Groups {
    pub(crate) roster: Roster,
    /// The one without changes comes first, then the largest.
    pub(crate) groups: Vec<Group>,
    /// The nodes that could not be compared in full. Such a node is also in a group only if it
    /// differs in the facts that could be read.
    pub(crate) set_apart: BTreeMap<Obstacle, SetApart>,
    /// What some nodes could read and others could not, with the number of those others.
    pub(crate) unread: BTreeMap<Topic, usize>,
    /// Whether the live test failed on the reference nodes, with which the others are compared.
    pub(crate) reference_is_faulty: bool,
}

pub(crate) struct Group {
    pub(crate) nodes: Vec<NodeId>,
    /// How its first node differs from the reference.
    pub(crate) changes: Vec<ChangedFact>,
}

#[derive(Default)]
pub(crate) struct SetApart {
    pub(crate) nodes: Vec<NodeId>,
    /// The error messages of the drivers or the file readers.
    pub(crate) details: BTreeSet<String>,
}

type Kind = (Condition, Members);

impl Groups {
    pub(crate) fn new(grouping: Grouping, roster: Roster) -> Self {
        let (kinds, domains) = grouping.finish();
        let kinds = kinds.iter().collect_vec();
        let (reference, names) = reference(&kinds);
        let widely_known = widely_known(&kinds);
        let mut verdicts = reference.values.values();
        let mut fleet = Self {
            roster,
            groups: Vec::new(),
            set_apart: BTreeMap::new(),
            unread: BTreeMap::new(),
            reference_is_faulty: verdicts.any(|v| matches!(v, Value::Verdict(v) if v.is_fault())),
        };
        for alike in split(&kinds, &reference) {
            let (first, members) = alike[0];
            let differences = reference.differences(&first.facts);
            let changes = named(&differences, &members.shortfalls, [&names, &members.names]);
            let mut nodes = Vec::new();
            for (condition, members) in alike {
                let (read_failure, details) = condition.reason.clone().unzip();
                let reason =
                    read_failure.or_else(|| Obstacle::among(&condition.facts, &widely_known));
                if let Some(reason) = reason {
                    let apart = fleet.set_apart.entry(reason).or_default();
                    apart.nodes.extend(&members.nodes);
                    apart.details.extend(details);
                } else {
                    for topic in condition.facts.unread(&reference) {
                        *fleet.unread.entry(topic).or_default() += members.nodes.len();
                    }
                }
                if reason.is_none() || !changes.is_empty() {
                    nodes.extend(&members.nodes);
                }
            }
            nodes.sort();
            if !nodes.is_empty() {
                fleet.groups.push(Group { nodes, changes });
            }
        }
        fleet.single_out(&domains);
        fleet.groups.sort_by_key(Group::differs);
        fleet.set_apart.values_mut().for_each(|apart| apart.nodes.sort());
        fleet
    }

    /// Moves the nodes that are outside their rack's NVLink domain into separate groups.
    fn single_out(&mut self, domains: &Domains) {
        let strays: BTreeMap<NodeId, _> =
            domains.strays().into_iter().map(|one| (one.node, (one.rack, one.own))).collect();
        for Group { nodes, changes } in mem::take(&mut self.groups) {
            let parts = nodes.into_iter().into_group_map_by(|node| strays.get(node));
            for (apart, nodes) in parts.into_iter().sorted() {
                let moved = apart.map(|&(rack, own)| ChangedFact::of_domain(rack, own));
                self.groups
                    .push(Group { nodes, changes: changes.iter().cloned().chain(moved).collect() });
            }
        }
    }
}

impl Answer for Groups {
    fn found(&self) -> bool {
        self.groups.iter().any(Group::differs)
    }

    fn unknowns(&self) -> Vec<Unknown> {
        let set_apart = self.set_apart.iter().map(|(reason, apart)| {
            let nodes = words::count(apart.nodes.len(), "node");
            Unknown::gap(reason.into_str(), format!("on {nodes}, {}", reason))
        });
        self.roster.unknowns().chain(set_apart).collect()
    }
}

impl Group {
    pub(crate) fn differs(&self) -> bool {
        !self.changes.is_empty()
    }
}

/// The facts of the largest group. Those that none of its nodes could read come from the whole
/// fleet.
fn reference(kinds: &[&Kind]) -> (Facts, Names) {
    let everyone = consensus(kinds);
    let largest = split(kinds, &everyone).into_iter().next().unwrap_or_default();
    let mut reference = consensus(&largest);
    for (key, value) in everyone.values.into_iter().filter(|((topic, _), _)| !topic.is_presence()) {
        reference.values.entry(key).or_insert(value);
    }
    let names = largest.iter().rev().flat_map(|(_, members)| members.names.clone());
    (reference, names.collect())
}

/// Groups nodes by how they differ from a reference. The largest group comes first, and groups of
/// equal size are ordered by their first node.
fn split<'a>(kinds: &[&'a Kind], reference: &Facts) -> Vec<Vec<&'a Kind>> {
    let groups = kinds.iter().copied().into_group_map_by(|&(condition, _)| {
        (reference.differences(&condition.facts), &condition.outliers)
    });
    let order = |group: &Vec<&Kind>| (Reverse(node_count(group)), group[0].1.nodes[0]);
    groups.into_values().sorted_by_cached_key(order).collect()
}

/// For each fact, its most common value among the nodes that know it.
fn consensus(kinds: &[&Kind]) -> Facts {
    let knows_nics = kinds.iter().any(|(condition, _)| condition.facts.knows_nics);
    let mut facts = Facts { knows_nics, ..Facts::default() };
    let gpu_voters = node_count(kinds);
    let knowing = kinds.iter().copied().filter(|(condition, _)| condition.facts.knows_nics);
    let nic_voters = node_count(&knowing.collect_vec());
    for (key, values) in votes(kinds) {
        let voters = match key.0 {
            Topic::Gpu => gpu_voters,
            Topic::Nic => nic_voters,
            _ => 0,
        };
        if let Some((value, count)) = values.into_iter().max_by_key(|&(_, count)| count)
            && 2 * count >= voters
        {
            facts.values.insert(key, value.clone());
        }
    }
    facts
}

/// The facts that half the nodes or more could read.
fn widely_known(kinds: &[&Kind]) -> Vec<Key> {
    let total = node_count(kinds);
    let votes = votes(kinds).into_iter();
    let known = votes.filter(|(_, values)| 2 * values.values().sum::<usize>() >= total);
    known.map(|(key, _)| key).collect()
}

fn votes<'a>(kinds: &[&'a Kind]) -> BTreeMap<Key, BTreeMap<&'a Value, usize>> {
    let mut votes: BTreeMap<Key, BTreeMap<&Value, usize>> = BTreeMap::new();
    for (condition, members) in kinds {
        for (key, value) in &condition.facts.values {
            *votes.entry(*key).or_default().entry(value).or_default() += members.nodes.len();
        }
    }
    votes
}

fn node_count(kinds: &[&Kind]) -> usize {
    kinds.iter().map(|(_, members)| members.nodes.len()).sum()
}
