//! Collects a fleet's nodes, and stores each distinct set of facts only once.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::mem;

use itertools::Itertools;
use rayon::prelude::*;

use super::Obstacle;
use super::facts::Facts;
use super::figures::{Figure, FleetFigures, Gaps};
use super::layout::Layout;
use super::profile::{Names, Profile};
use crate::answers::fleet::{Domains, NodeId};

#[derive(Default)]
pub(crate) struct Grouping {
    /// The layout to which all nodes are aligned. Its ids name their slots.
    template: Option<Layout>,
    fleet_figures: FleetFigures,
    /// The nodes that cannot be judged yet, because too few other nodes have the same measurements.
    waiting: Vec<(NodeId, Profile)>,
    kinds: HashMap<Condition, Members>,
    domains: Domains,
}

/// All that decides how a node is grouped.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Condition {
    pub(super) facts: Facts,
    pub(super) outliers: BTreeSet<Figure>,
    pub(super) reason: Option<(Obstacle, String)>,
}

/// The nodes that are in one condition.
#[derive(Default)]
pub(super) struct Members {
    /// The lowest id comes first.
    pub(super) nodes: Vec<NodeId>,
    /// The device names of the first node.
    pub(super) names: Names,
    /// The first node's figures that are far worse than the fleet's.
    pub(super) shortfalls: Gaps,
}

impl Grouping {
    /// The first batch is taken to represent the fleet, so it should be a sample from all over it.
    pub(crate) fn add(&mut self, mut batch: Vec<(NodeId, Profile)>) {
        if self.template.is_none() {
            self.template = most_common(batch.iter().map(|(_, profile)| &profile.layout)).cloned();
        }
        let Some(template) = &self.template else { return };
        batch.par_iter_mut().for_each(|(_, profile)| profile.align_with(template));
        batch.iter().for_each(|(_, profile)| self.fleet_figures.learn(&profile.figures));
        for (node, profile) in mem::take(&mut self.waiting).into_iter().chain(batch) {
            if self.fleet_figures.is_final_for(&profile.figures) {
                self.file(node, profile);
            } else {
                self.waiting.push((node, profile));
            }
        }
    }

    /// Each condition with its nodes, in the order of their first nodes; and the domains.
    pub(super) fn finish(mut self) -> (Vec<(Condition, Members)>, Domains) {
        for (node, profile) in mem::take(&mut self.waiting) {
            self.file(node, profile);
        }
        (
            self.kinds.into_iter().sorted_by_key(|(_, members)| members.nodes[0]).collect(),
            self.domains,
        )
    }

    fn file(&mut self, node: NodeId, profile: Profile) {
        let Profile { facts, figures, names, reason, membership, .. } = profile;
        membership.into_iter().for_each(|own| self.domains.add(node, own));
        let shortfalls = self.fleet_figures.shortfalls(&figures);
        let outliers = shortfalls.keys().copied().collect();
        let members = self.kinds.entry(Condition { facts, outliers, reason }).or_default();
        members.nodes.push(node);
        if node <= members.nodes[0] {
            let last = members.nodes.len() - 1;
            members.nodes.swap(0, last);
            (members.names, members.shortfalls) = (names, shortfalls);
        }
    }
}

/// The first layout of the most common shape. If shapes are equally common, the one with most
/// devices wins.
fn most_common<'a>(layouts: impl Iterator<Item = &'a Layout> + Clone) -> Option<&'a Layout> {
    let counts = layouts.clone().map(Layout::shape).counts();
    layouts.min_by_key(|layout| Reverse((counts[&layout.shape()], layout.places.len())))
}
