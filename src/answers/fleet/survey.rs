//! The checks of many nodes, grouped by finding.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::path::PathBuf;
use std::time::SystemTime;

use itertools::Itertools;

use super::cluster::{self, ClusterTest, Part};
use super::{Domains, Membership, NodeId, Ranking, Roster};
use crate::answers::check::{
    BusRate, Checked, Code, Expectation, Finding, Policy, Severity, Standing, rules, taken,
};
use crate::answers::{Answer, Unknown, Weight};
use crate::snapshot::{Fact, Source};
use crate::topology::Topology;
use crate::util::words;

/// The answer of `topo check` about a fleet.
pub(crate) struct Survey {
    pub(crate) roster: Roster,
    pub(crate) summary: Summary,
    /// How the number of nodes differs from the one expected.
    pub(crate) miscount: Option<Finding>,
    pub(crate) policy: Policy,
    /// One for each folder that holds a test of a cluster.
    pub(crate) clusters: Vec<ClusterTest>,
    /// The files that other runs have left in those folders.
    pub(crate) stale: Vec<NodeId>,
    pub(crate) verbose: bool,
}

/// The nodes' assessments, combined. For a healthy node it keeps only the id.
#[derive(Default)]
pub(crate) struct Summary {
    pub(crate) standings: BTreeMap<Standing, Vec<NodeId>>,
    pub(crate) findings: BTreeMap<(Reverse<Severity>, Code), Concerned<Finding>>,
    /// What the checks could not find out, by whether that makes them incomplete, and by topic.
    pub(crate) unknowns: BTreeMap<(Reverse<bool>, &'static str), Concerned<String>>,
    /// The node with the oldest snapshot, among those whose time is known.
    pub(crate) oldest: Option<(SystemTime, NodeId)>,
    /// How many nodes are modelled, and not real hardware.
    pub(crate) modelled: usize,
    /// How many nodes were read.
    pub(crate) read: usize,
    /// The nodes that come from cluster tests. They wait here until the current run is known.
    cluster_nodes: Vec<(NodeId, Part, Assessment)>,
    pub(crate) domains: Domains,
    pub(crate) ranking: Ranking,
    pub(crate) without_imex: BTreeSet<NodeId>,
    /// The nodes whose file does not show their NVLink domain.
    unplaced: Vec<NodeId>,
    /// How many files each source is part of.
    sources: BTreeMap<Source, usize>,
}

/// The nodes that have a finding or a gap in common.
pub(crate) struct Concerned<T> {
    /// The nodes, grouped by the devices that are affected on them.
    pub(crate) nodes: BTreeMap<String, Vec<NodeId>>,
    /// The first of those nodes, and what its own report says.
    pub(crate) first: NodeId,
    pub(crate) example: T,
}

/// The part of one node's report that the fleet's report keeps.
pub(crate) struct Assessment {
    standing: Standing,
    findings: Vec<Finding>,
    unknowns: Vec<Unknown>,
    taken: Option<SystemTime>,
    modelled: bool,
    sources: Vec<Source>,
    membership: Option<Membership>,
    lacks_imex: bool,
    part: Option<Part>,
    /// The rate of an all-reduce among the node's own GPUs.
    rate: Option<BusRate>,
}

impl Assessment {
    pub(crate) fn new(mut checked: Checked<'_>) -> Self {
        checked.report.unknowns.retain(|unknown| unknown.weight != Weight::ForTheCluster);
        Self {
            standing: checked.standing(),
            findings: checked.report.findings().into(),
            unknowns: checked.unknowns(),
            rate: checked
                .report
                .rates
                .iter()
                .find(|rate| rate.is_comparable() && rate.timing.nodes == 1)
                .cloned(),
            ..Self::without_gpus(checked.topology)
        }
    }

    /// A node that has no GPU, if `--expect` did not ask for any.
    pub(crate) fn without_gpus(topology: &Topology<'_>) -> Self {
        Self {
            standing: Standing::Incomplete,
            findings: Vec::new(),
            unknowns: vec![Unknown::gap("no-gpu", "no NVIDIA GPU was found")],
            taken: taken(topology),
            modelled: topology.snapshot.modelled,
            sources: topology.snapshot.origin.sources.items().into(),
            membership: Membership::of(topology),
            lacks_imex: topology.snapshot.nccl.imex_channels == Fact::Known(0),
            part: Part::of(topology),
            rate: None,
        }
    }
}

impl Summary {
    pub(crate) fn add(&mut self, node: NodeId, mut assessment: Assessment) {
        if let Some(part) = assessment.part.take() {
            return self.cluster_nodes.push((node, part, assessment));
        }
        self.standings.entry(assessment.standing).or_default().push(node);
        assessment.findings.into_iter().for_each(|finding| self.add_finding(node, finding));
        assessment.unknowns.into_iter().for_each(|unknown| self.add_unknown(node, unknown));
        let taken = assessment.taken.map(|time| (time, node));
        self.oldest = self.oldest.into_iter().chain(taken).min();
        self.read += 1;
        assessment.rate.iter().for_each(|rate| self.ranking.add(node, rate));
        self.modelled += usize::from(assessment.modelled);
        match assessment.membership {
            Some(membership) => self.domains.add(node, membership),
            None => self.unplaced.push(node),
        }
        self.without_imex.extend(assessment.lacks_imex.then_some(node));
        assessment
            .sources
            .into_iter()
            .for_each(|source| *self.sources.entry(source).or_default() += 1);
    }

    fn add_finding(&mut self, node: NodeId, finding: Finding) {
        let (kind, devices) = ((Reverse(finding.severity), finding.code), finding.concerns.clone());
        Concerned::add(&mut self.findings, kind, node, devices, finding);
    }

    fn add_unknown(&mut self, node: NodeId, unknown: Unknown) {
        let kind = (Reverse(unknown.is_gap()), unknown.topic);
        Concerned::add(&mut self.unknowns, kind, node, String::new(), unknown.text);
    }

    /// Gives the current test of each folder, and the files that other tests have left there.
    fn add_clusters(&mut self, roster: &mut Roster) -> (Vec<ClusterTest>, Vec<NodeId>) {
        let cluster_nodes =
            mem::take(&mut self.cluster_nodes).into_iter().sorted_by_key(|&(node, ..)| node);
        let folders = cluster_nodes
            .into_group_map_by(|&(node, ..)| roster.folder_of(node).map(PathBuf::from));
        let (mut tests, mut stale) = (Vec::new(), Vec::new());
        for files in folders.into_values().sorted_by_key(|files| files[0].0) {
            let run = cluster::current_run(files.iter().map(|(_, part, own)| (part, own.taken)));
            let mut parts = Vec::new();
            for (node, part, assessment) in files {
                if Some(&part.cluster.run) == run.as_ref() {
                    self.add(node, assessment);
                    parts.push((node, part));
                } else {
                    stale.push(node);
                }
            }
            tests.push(ClusterTest::new(parts, roster));
        }
        (tests, stale)
    }

    /// Adds the findings and unknowns that come from comparing nodes, and downgrades each node's
    /// standing to match.
    fn amend(
        &mut self,
        findings: Vec<(NodeId, Finding)>,
        unknowns: Vec<(NodeId, Unknown)>,
        policy: &Policy,
    ) {
        for (node, finding) in findings {
            // A node without a file has no standing yet.
            let standing =
                if policy.objects_to(&finding) { Standing::Failed } else { Standing::Passed };
            self.standings.entry(standing).or_default().push(node);
            self.add_finding(node, finding);
        }
        for (node, unknown) in unknowns {
            self.standings
                .entry(Standing::Incomplete)
                .or_default()
                .extend(unknown.is_gap().then_some(node));
            self.add_unknown(node, unknown);
        }
        let mut placed = BTreeSet::new();
        self.standings.values_mut().for_each(|nodes| nodes.retain(|&node| placed.insert(node)));
    }
}

impl<T: Clone> Concerned<T> {
    fn add<K: Ord>(all: &mut BTreeMap<K, Self>, key: K, node: NodeId, devices: String, example: T) {
        let first = || Self { nodes: BTreeMap::new(), first: node, example: example.clone() };
        let concerned = all.entry(key).or_insert_with(first);
        let nodes = concerned.nodes.entry(devices).or_default();
        if let Err(place) = nodes.binary_search(&node) {
            nodes.insert(place, node);
        }
        if node < concerned.first {
            (concerned.first, concerned.example) = (node, example);
        }
    }

    /// Each node once, in order.
    pub(crate) fn all(&self) -> Vec<NodeId> {
        let mut nodes: Vec<NodeId> = self.nodes.values().flatten().copied().collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }
}

impl Survey {
    pub(crate) fn new(
        mut summary: Summary,
        mut roster: Roster,
        expected: &Expectation,
        policy: Policy,
        verbose: bool,
    ) -> Self {
        let (clusters, stale) = summary.add_clusters(&mut roster);
        let findings = rules::judge_fleet(&summary, &clusters, &roster, expected);
        let uncounted = Unknown::gap(
            "domain",
            "its NVLink domain is unknown, so `--expect domain` could not be checked",
        );
        let unplaced = summary.unplaced.iter().filter(|_| expected.domain.is_some());
        let gaps = unplaced.map(|&node| (node, uncounted.clone()));
        let unknowns = gaps.chain(clusters.iter().flat_map(ClusterTest::unknowns)).collect();
        summary.amend(findings, unknowns, &policy);
        let miscount = rules::not_as_expected::other_count(&summary, expected);
        let unreadable = roster.unreadable().map(|(node, _)| node);
        summary.standings.insert(Standing::NotChecked, unreadable.collect());
        for nodes in summary.standings.values_mut() {
            nodes.sort_unstable();
        }
        Self { roster, summary, miscount, policy, clusters, stale, verbose }
    }

    /// The findings that make the check fail come first, and then the rest by severity.
    pub(crate) fn findings(&self) -> impl Iterator<Item = &Concerned<Finding>> {
        self.summary.findings.values().sorted_by_key(|one| !self.policy.objects_to(&one.example))
    }

    /// Whether each file comes from a different tool. Then they may all describe one machine, as
    /// the attachments of a bug report do.
    pub(crate) fn may_be_one_machine(&self) -> bool {
        let sources = &self.summary.sources;
        let read_by_topo =
            [Source::Sysfs, Source::Sysroot].iter().filter(|own| sources.contains_key(own));
        self.summary.read > 1
            && sources.len() > 1
            && read_by_topo.count() < 2
            && sources.values().all(|&files| files == 1)
    }

    pub(crate) fn nodes(&self, standing: Standing) -> &[NodeId] {
        self.summary.standings.get(&standing).map_or(&[], Vec::as_slice)
    }
}

impl Answer for Survey {
    fn found(&self) -> bool {
        !self.nodes(Standing::Failed).is_empty()
            || self.miscount.as_ref().is_some_and(|finding| self.policy.objects_to(finding))
    }

    fn unknowns(&self) -> Vec<Unknown> {
        let of_nodes =
            self.summary.unknowns.iter().map(|(&(Reverse(incomplete), topic), nodes)| {
                let (count, first) =
                    (words::count(nodes.all().len(), "node"), self.roster.name(nodes.first));
                let text = format!("on {count}, such as {first}: {}", nodes.example);
                Unknown::new(topic, text, incomplete)
            });
        self.roster.unknowns().chain(of_nodes).collect()
    }
}
