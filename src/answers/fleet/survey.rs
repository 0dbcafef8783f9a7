//! The checks of many nodes, grouped by finding.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::path::PathBuf;
use std::time::SystemTime;

use itertools::Itertools;

use super::cluster::{self, Outcome, Part};
use super::{Domains, Membership, NodeId, Roster, racks};
use crate::answers::check::{Checked, Code, Expectation, Policy, Severity, Standing, taken};
use crate::answers::{Answer, Unknown};
use crate::snapshot::{Fact, Source};
use crate::topology::Topology;
use crate::util::words;

/// The answer of `topo check` about a fleet.
pub(crate) struct Survey {
    pub(crate) roster: Roster,
    pub(crate) summary: Summary,
    /// How the number of nodes differs from the one expected.
    pub(crate) miscount: Option<(Complaint, String)>,
    /// One for each folder that holds a test of a cluster.
    pub(crate) clusters: Vec<Outcome>,
    /// The files that other runs have left in those folders.
    pub(crate) stale: Vec<NodeId>,
    pub(crate) verbose: bool,
}

/// The nodes' assessments, added up. Of a healthy node it keeps only the id.
#[derive(Default)]
pub(crate) struct Summary {
    pub(crate) standings: BTreeMap<Standing, Vec<NodeId>>,
    /// The worst comes first.
    pub(crate) findings: BTreeMap<Complaint, Concerned>,
    /// What the checks could not tell, by whether that leaves them incomplete, and by topic.
    pub(crate) unknowns: BTreeMap<(Reverse<bool>, &'static str), Concerned>,
    /// The node that was read longest ago, of those that tell.
    pub(crate) oldest: Option<(SystemTime, NodeId)>,
    /// How many nodes are models.
    pub(crate) modelled: usize,
    /// How many were read.
    read: usize,
    /// The nodes of clusters, until it is known which run counts.
    held: Vec<(NodeId, Part, Assessment)>,
    pub(crate) domains: Domains,
    without_imex: BTreeSet<NodeId>,
    /// The nodes whose file does not tell their domain.
    unplaced: Vec<NodeId>,
    /// How many files each source is part of.
    sources: BTreeMap<Source, usize>,
}

/// A finding about a node that shows only among the others.
pub(crate) struct Charge {
    pub(super) node: NodeId,
    pub(super) code: Code,
    severity: Severity,
    /// The devices that it concerns.
    at: String,
    text: String,
}

impl Charge {
    pub(super) fn new(
        node: NodeId,
        code: Code,
        severity: Severity,
        text: impl Into<String>,
    ) -> Self {
        Self { node, code, severity, at: String::new(), text: text.into() }
    }

    pub(super) fn at(self, devices: &str) -> Self {
        Self { at: devices.into(), ..self }
    }
}

/// What findings must share to be grouped. A lesser one is a worse one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Complaint {
    pub(crate) tolerated: bool,
    severity: Reverse<Severity>,
    pub(crate) code: Code,
    pub(crate) allowed: bool,
}

/// The nodes that have a finding or a gap in common.
#[derive(Default)]
pub(crate) struct Concerned {
    /// By the devices that it concerns on them.
    pub(crate) nodes: BTreeMap<String, Vec<NodeId>>,
    /// The first node, and the sentence of its own report.
    pub(crate) example: (NodeId, String),
}

/// What a fleet's report keeps of one node's.
pub(crate) struct Assessment {
    standing: Standing,
    /// Each with its devices and its sentence.
    findings: Vec<(Complaint, String, String)>,
    unknowns: Vec<Unknown>,
    taken: Option<SystemTime>,
    modelled: bool,
    sources: Vec<Source>,
    membership: Option<Membership>,
    lacks_imex: bool,
    part: Option<Part>,
}

impl Assessment {
    pub(crate) fn new(mut checked: Checked<'_>) -> Self {
        checked.report.unknowns.retain(|unknown| unknown.topic != Unknown::NEEDS_THE_CLUSTER);
        let findings = checked.report.findings().iter().map(|finding| {
            let complaint = Complaint::new(finding.code, finding.severity, &checked.policy);
            (complaint, finding.concerns.clone(), finding.summary.clone())
        });
        Self {
            standing: checked.standing(),
            findings: findings.collect(),
            unknowns: checked.unknowns(),
            ..Self::without_gpus(checked.topology)
        }
    }

    /// A node that has no GPU, where none was expected.
    pub(crate) fn without_gpus(topology: &Topology<'_>) -> Self {
        Self {
            standing: Standing::Incomplete,
            findings: Vec::new(),
            unknowns: vec![Unknown::gap("no-gpu", "no NVIDIA GPU was found")],
            taken: taken(topology),
            modelled: topology.is_modelled(),
            sources: topology.origin().sources.items().into(),
            membership: Membership::of(topology),
            lacks_imex: topology.nccl().imex_channels == Fact::Known(0),
            part: Part::of(topology),
        }
    }
}

impl Summary {
    pub(crate) fn add(&mut self, node: NodeId, mut assessment: Assessment) {
        if let Some(part) = assessment.part.take() {
            return self.held.push((node, part, assessment));
        }
        self.standings.entry(assessment.standing).or_default().push(node);
        for (complaint, devices, sentence) in assessment.findings {
            Concerned::add(&mut self.findings, complaint, node, devices, sentence);
        }
        for Unknown { topic, text, incomplete } in assessment.unknowns {
            let kind = (Reverse(incomplete), topic);
            Concerned::add(&mut self.unknowns, kind, node, String::new(), text);
        }
        let taken = assessment.taken.map(|time| (time, node));
        self.oldest = self.oldest.into_iter().chain(taken).min();
        self.read += 1;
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

    /// Judges the current run of each folder, and gives the files of the others.
    fn add_clusters(
        &mut self,
        roster: &mut Roster,
        policy: &Policy,
    ) -> (Vec<Outcome>, Vec<NodeId>) {
        let held = mem::take(&mut self.held).into_iter().sorted_by_key(|&(node, ..)| node);
        let folders =
            held.into_group_map_by(|&(node, ..)| roster.folder_of(node).map(PathBuf::from));
        let (mut outcomes, mut stale) = (Vec::new(), Vec::new());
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
            let mut outcome = cluster::judge(&parts, roster);
            self.amend(mem::take(&mut outcome.charges), mem::take(&mut outcome.gaps), policy);
            outcomes.push(outcome);
        }
        (outcomes, stale)
    }

    /// Adds what shows only among the nodes, and lowers their standings to match.
    fn amend(&mut self, charges: Vec<Charge>, gaps: Vec<(NodeId, Unknown)>, policy: &Policy) {
        for Charge { node, code, severity, at, text } in charges {
            let complaint = Complaint::new(code, severity, policy);
            // A node without a file has no standing yet.
            let standing = if complaint.tolerated { Standing::Passed } else { Standing::Failed };
            self.standings.entry(standing).or_default().push(node);
            Concerned::add(&mut self.findings, complaint, node, at, text);
        }
        for (node, Unknown { topic, text, incomplete }) in gaps {
            self.standings
                .entry(Standing::Incomplete)
                .or_default()
                .extend(incomplete.then_some(node));
            Concerned::add(
                &mut self.unknowns,
                (Reverse(incomplete), topic),
                node,
                String::new(),
                text,
            );
        }
        let mut placed = BTreeSet::new();
        self.standings.values_mut().for_each(|nodes| nodes.retain(|&node| placed.insert(node)));
    }
}

impl Concerned {
    fn add<K: Ord>(all: &mut BTreeMap<K, Self>, key: K, node: NodeId, at: String, text: String) {
        let blank = || Self { nodes: BTreeMap::new(), example: (NodeId::MAX, String::new()) };
        let concerned = all.entry(key).or_insert_with(blank);
        concerned.nodes.entry(at).or_default().push(node);
        if node < concerned.example.0 {
            concerned.example = (node, text);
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

impl Complaint {
    fn new(code: Code, severity: Severity, policy: &Policy) -> Self {
        Self {
            tolerated: !policy.fails(code, severity),
            severity: Reverse(severity),
            code,
            allowed: policy.allowed.contains(&code),
        }
    }

    pub(crate) fn severity(self) -> Severity {
        self.severity.0
    }
}

impl Survey {
    pub(crate) fn new(
        mut summary: Summary,
        mut roster: Roster,
        expected: &Expectation,
        policy: &Policy,
        verbose: bool,
    ) -> Self {
        let (clusters, stale) = summary.add_clusters(&mut roster, policy);
        let charges = racks::charges(&summary.domains, &summary.without_imex, expected.domain);
        let uncounted =
            Unknown::gap("domain", "its NVLink domain is unknown, which --expect asks about");
        let unplaced = summary.unplaced.iter().filter(|_| expected.domain.is_some());
        let gaps = unplaced.map(|&node| (node, uncounted.clone())).collect();
        summary.amend(charges, gaps, policy);

        let nodes = summary.read;
        let miscount = expected.nodes.filter(|&due| due as usize != nodes).map(|due| {
            let text = format!(
                "The fleet is not as expected: it has {}, not {due}.",
                words::count(nodes, "node")
            );
            (Complaint::new(Code::NotAsExpected, Severity::Fault, policy), text)
        });
        let unreadable = roster.unreadable().map(|(node, _)| node);
        summary.standings.insert(Standing::NotChecked, unreadable.collect());
        let concerned = summary.findings.values_mut().chain(summary.unknowns.values_mut());
        let lists = concerned.flat_map(|concerned| concerned.nodes.values_mut());
        for nodes in lists.chain(summary.standings.values_mut()) {
            nodes.sort_unstable();
            nodes.dedup();
        }
        Self { roster, summary, miscount, clusters, stale, verbose }
    }

    /// Whether each file is from another tool, as the attachments of one bug report are.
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
            || self.miscount.as_ref().is_some_and(|(complaint, _)| !complaint.tolerated)
    }

    fn unknowns(&self) -> Vec<Unknown> {
        let of_nodes =
            self.summary.unknowns.iter().map(|(&(Reverse(incomplete), topic), nodes)| {
                let (count, (first, text)) =
                    (words::count(nodes.all().len(), "node"), &nodes.example);
                let text = format!("on {count}, such as {}: {text}", self.roster.name(*first));
                Unknown { topic, text, incomplete }
            });
        self.roster.unknowns().chain(of_nodes).collect()
    }
}
