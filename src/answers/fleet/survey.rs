//! The checks of many nodes, grouped by finding.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::SystemTime;

use super::{NodeId, Roster};
use crate::answers::check::{Checked, Code, Severity, Standing, taken};
use crate::answers::{Answer, Unknown};
use crate::topology::Topology;
use crate::util::words;

/// The answer of `topo check` about a fleet.
pub(crate) struct Survey {
    pub(crate) roster: Roster,
    pub(crate) summary: Summary,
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
}

impl Assessment {
    pub(crate) fn new(checked: &Checked<'_>) -> Self {
        let findings = checked.report.findings().iter().map(|finding| {
            let complaint = Complaint {
                tolerated: !checked.policy.objects_to(finding),
                severity: Reverse(finding.severity),
                code: finding.code,
                allowed: checked.policy.allows(finding),
            };
            (complaint, finding.concerns.clone(), finding.summary.clone())
        });
        Self {
            standing: checked.standing(),
            findings: findings.collect(),
            unknowns: checked.unknowns(),
            taken: taken(checked.topology),
            modelled: checked.report.modelled,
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
        }
    }
}

impl Summary {
    pub(crate) fn add(&mut self, node: NodeId, assessment: Assessment) {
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
        self.modelled += usize::from(assessment.modelled);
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
    pub(crate) fn severity(self) -> Severity {
        self.severity.0
    }
}

impl Survey {
    pub(crate) fn new(mut summary: Summary, roster: Roster, verbose: bool) -> Self {
        let unreadable = roster.unreadable().map(|(node, _)| node);
        summary.standings.insert(Standing::NotChecked, unreadable.collect());
        let concerned = summary.findings.values_mut().chain(summary.unknowns.values_mut());
        let lists = concerned.flat_map(|concerned| concerned.nodes.values_mut());
        for nodes in lists.chain(summary.standings.values_mut()) {
            nodes.sort_unstable();
            nodes.dedup();
        }
        Self { roster, summary, verbose }
    }

    pub(crate) fn nodes(&self, standing: Standing) -> &[NodeId] {
        self.summary.standings.get(&standing).map_or(&[], Vec::as_slice)
    }
}

impl Answer for Survey {
    fn found(&self) -> bool {
        !self.nodes(Standing::Failed).is_empty()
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
