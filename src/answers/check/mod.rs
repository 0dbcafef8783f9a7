//! Sets each label beside CUDA's claim and the live test's result, and names causes.

mod causes;
mod control;
mod finding;
mod pair;
mod policy;
mod results;
mod rules;
mod sharing;
mod summary;
mod symptom;
mod workaround;

use std::sync::Arc;

pub(crate) use control::Control;
pub(crate) use finding::Code;
use finding::Remedy;
pub use finding::{Finding, Severity};
pub use pair::Pair;
pub(crate) use pair::describe_pairs;
pub(crate) use policy::Expectation;
pub(crate) use policy::{Checked, Policy};
pub(crate) use results::Results;
pub use results::Verdict;
use rules::Ruling;
pub(crate) use sharing::Share;
pub(crate) use workaround::NcclForecast;

use crate::answers::Unknown;
use crate::snapshot::{Skip, SoakTime};
use crate::topology::{Device, Topology};

/// What `topo check` reports. It is a pure function of the snapshot.
///
/// ```
/// use gpu_topo::{Report, Snapshot, Topology};
///
/// let snapshot = Snapshot::example("seven-gpu-acs")?;
/// let report = Report::new(&Topology::new(&snapshot)?);
/// let cause = report.findings().iter().find(|finding| finding.is_likely_cause());
/// assert_eq!(cause.map(|finding| finding.code()), Some("acs-redirect"));
/// # Ok::<(), gpu_topo::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Report {
    pub(crate) controls: Vec<Control>,
    pairs: Vec<Pair>,
    findings: Vec<Finding>,
    /// The transfers that were run together.
    pub(crate) shares: Vec<Share>,
    /// Whether the live test was asked for.
    pub(crate) live: bool,
    pub(crate) soak: Option<SoakTime>,
    pub(crate) nccl: NcclForecast,
    /// Whether CUDA was asked about the pairs, or any program tried them.
    pub(crate) has_claims: bool,
    /// Whether topo read the machine itself. If not, it can tell more once it does.
    pub(crate) has_sysfs: bool,
    /// What it could not tell.
    unknowns: Vec<Unknown>,
}

impl Report {
    /// Draws the verdicts and the findings.
    pub fn new(topology: &Topology<'_>) -> Self {
        Self::expecting(topology, Expectation::default())
    }

    /// The same, and holds the machine against what its owner says that it should have.
    pub(crate) fn expecting(topology: &Topology<'_>, expected: Expectation) -> Self {
        let gpus: Vec<Arc<Device>> = topology.selected_gpus().cloned().map(Arc::new).collect();
        let pairs = gpus.iter().flat_map(|from| gpus.iter().map(move |to| (from, to)));
        let pairs = pairs.filter(|(from, to)| from.number != to.number);
        let mut report = Self {
            controls: gpus.iter().map(|gpu| Control::new(topology, gpu)).collect(),
            pairs: pairs.map(|(from, to)| Pair::new(topology, from, to)).collect(),
            findings: Vec::new(),
            shares: Vec::new(),
            nccl: NcclForecast::default(),
            unknowns: Vec::new(),
            live: topology.live().known().is_some(),
            has_claims: !topology.cuda().is_not_collected() || !topology.all_records().is_empty(),
            has_sysfs: topology.origin().has_sysfs(),
            soak: topology.live().known().and_then(|live| live.soak),
        };
        report.shares = sharing::shares(topology, &report);
        report.nccl = NcclForecast::new(topology);
        report.unknowns = summary::gaps(topology, &report);

        let case = rules::Case { topology, report: &report, expected };
        let (mut findings, mut doubts) = (Vec::new(), Vec::new());
        for ruling in rules::apply(&case) {
            match ruling {
                Ruling::Fine => {}
                Ruling::Found(finding) => findings.push(*finding),
                Ruling::CouldNotTell(unknown) => doubts.push(unknown),
            }
        }
        causes::attribute(&case, &mut findings);
        findings.sort_by_key(Finding::precedence);
        report.findings = findings.into_iter().map(|finding| completed(&case, finding)).collect();
        report.unknowns.extend(doubts);
        report
    }

    /// Every ordered pair of the checked GPUs.
    pub fn pairs(&self) -> &[Pair] {
        &self.pairs
    }

    /// Faults first, then their likely causes, then the other warnings and the notes.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Whether everything that was asked for was done. If not, having no fault is not a pass.
    pub fn is_complete(&self) -> bool {
        self.gap().is_none()
    }

    /// The answer, in a sentence or two.
    pub fn summary(&self) -> String {
        summary::of(self, &Policy::default())
    }

    /// The first thing that was asked for and not done.
    fn gap(&self) -> Option<&Unknown> {
        self.unknowns.iter().find(|unknown| unknown.incomplete)
    }

    pub(crate) fn count(&self, verdict: Verdict) -> usize {
        self.pairs.iter().filter(|pair| pair.verdict() == verdict).count()
    }

    /// The GPUs whose control did not run to its end, and why.
    pub(crate) fn untested_gpus(&self) -> impl Iterator<Item = (&Device, &Skip)> {
        let untested =
            self.controls.iter().filter(|control| control.verdict() == Verdict::Untested);
        untested.filter_map(|control| Some((&*control.gpu, control.skip()?)))
    }

    /// The findings that make the check fail.
    pub(crate) fn objections<'a>(
        &'a self,
        policy: &'a Policy,
    ) -> impl Iterator<Item = &'a Finding> {
        self.findings.iter().filter(|finding| policy.objects_to(finding))
    }
}

fn completed(case: &rules::Case<'_>, mut finding: Finding) -> Finding {
    if finding.avoidable {
        finding = workaround::advise(case, finding);
    }
    finding.concerns = case.name(&finding.devices);
    finding.advice.sort_by_key(|advice| advice.remedy);
    finding
}
