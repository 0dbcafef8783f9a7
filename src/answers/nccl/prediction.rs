//! The answer of `topo nccl`.

use super::NcclTest;
use super::file::{self, FileCheck};
use super::job::{self, Unread};
use super::pairs::Level;
use super::setting::Switch;
use super::{
    Advice, Change, Connection, Job, PathType, Preference, Reason, Transport, nics, rates,
};
use crate::answers::{Answer, Unknown};
use crate::snapshot::{NcclSetting, Run, RunKind, Variable};
use crate::topology::{RdmaSupport, Topology};
use crate::util::words;

/// What NCCL will do in a job, and what to set.
pub(crate) struct Prediction<'a> {
    pub(crate) job: Job<'a>,
    pub(crate) preferences: Vec<Preference<'a>>,
    pub(crate) support: RdmaSupport,
    pub(crate) topology_file: Option<FileCheck<'a>>,
    pub(crate) checked: &'a Topology<'a>,
    pub(crate) advice: Advice<'a>,
}

impl<'a> Prediction<'a> {
    pub(crate) fn new(job: Job<'a>, checked: &'a Topology<'a>) -> Self {
        let preferences = nics::preferences(&job.machine, &job.gpus, &job.pairs, &job.settings);
        Self {
            preferences,
            support: RdmaSupport::of(job.topology()),
            topology_file: job.check_file(),
            advice: Advice::new(&job, checked),
            checked,
            job,
        }
    }

    pub(crate) fn topology(&self) -> &'a Topology<'a> {
        self.job.topology()
    }

    /// Whether the test of peer access finished for any of the job's pairs.
    pub(crate) fn is_tested(&self) -> bool {
        let result = |pair: &Connection<'_>| self.checked.pair_works(pair.from, pair.to, &[]);
        self.job.pairs.iter().any(|pair| result(pair).is_some())
    }

    /// What to set: what the real NCCL needed, or else what the model advises. It is never a
    /// setting that would harm a job on several nodes.
    pub(crate) fn setting(&self) -> NcclSetting {
        let is_harmless =
            |run: &&Run| Switch::among(&run.setting).all(|switch| switch.real_fix.is_none());
        let test = NcclTest::of(self.checked);
        let proven = test.known().and_then(NcclTest::best).filter(|run| !run.setting.is_empty());
        match proven.filter(is_harmless) {
            Some(run) => run.setting.clone(),
            None => self.advice.first().map(Change::setting).unwrap_or_default(),
        }
    }

    /// The level for GPUDirect RDMA, if one was set.
    pub(crate) fn gdr_level(&self) -> Option<PathType> {
        self.job.settings.level(Variable::NetGdrLevel)
    }

    /// Whether older NCCL releases would use peer access for more pairs. Before 2.23 the default
    /// level was `SYS` on every AMD CPU, with any number of GPUs.
    pub(crate) fn older_releases_go_further(&self) -> bool {
        self.job.level().set_by.is_none()
            && rates::is_amd(&self.topology().snapshot.host.cpu) == Some(true)
            && self.job.pairs.iter().any(|pair| pair.reason == Reason::BeyondLevel)
    }

    fn file_is_wrong(&self) -> bool {
        match self.topology_file.as_ref().map(|file| &file.outcome) {
            Some(Ok(differences)) => differences.iter().any(|one| one.is_fault(self.topology())),
            Some(Err(unread)) => *unread == Unread::Missing,
            None => false,
        }
    }

    fn undecided_pairs(&self) -> Vec<Unknown> {
        let causes = [
            (Reason::PathUnknown, "path", "the input does not show how the GPUs are connected"),
            (
                Reason::VendorUnknown,
                "cpu",
                "the input does not show whether the CPU is from AMD, where NCCL has another \
                 default",
            ),
        ];
        let is_all = self.job.count(Transport::Unknown) == self.job.pairs.len();
        let mut unknowns = Vec::new();
        for (reason, topic, cause) in causes {
            let count = self.job.pairs.iter().filter(|pair| pair.reason == reason).count();
            if count > 0 {
                let pairs = words::count(count, "pair");
                let text = format!("what NCCL does with {pairs} is unknown: {cause}");
                unknowns.push(Unknown::new(topic, text, is_all));
            }
        }
        unknowns
    }
}

impl Answer for Prediction<'_> {
    fn found(&self) -> bool {
        let first_run = self.checked.snapshot.runs.iter().find(|run| run.kind == RunKind::Node);
        self.advice.is_needed
            || !self.advice.beyond_help.is_empty()
            || self.file_is_wrong()
            || first_run.is_some_and(|run| run.ending().is_fault())
    }

    fn unknowns(&self) -> Vec<Unknown> {
        let topology = self.topology();
        let mut unknowns = Unknown::of_machine_and_nvlink(topology);
        unknowns.extend(self.undecided_pairs());
        if !topology.snapshot.nics.is_settled() {
            unknowns.push(Unknown::limit("nics", "the input does not list the RDMA NICs"));
        }
        if let Some(FileCheck { path, outcome: Err(Unread::Unreadable(why)) }) = &self.topology_file
        {
            let text = format!(
                "the prediction ignores the topology file {path}, which could not be read: {why}"
            );
            unknowns.push(Unknown::gap("topology-file", text));
        }
        unknowns
    }
}

/// The oldest and the newest NCCL release whose rules this model follows.
pub(crate) const VERSIONS: [&str; 2] = ["2.23", "2.30"];

impl Advice<'_> {
    fn first(&self) -> Option<&Change> {
        self.candidates.first().or(self.to_measure.as_ref())
    }
}

impl<'a> Job<'a> {
    pub(crate) fn level(&self) -> Level {
        Level::new(self.topology(), self.gpus.len(), &self.settings)
    }

    fn check_file(&self) -> Option<FileCheck<'a>> {
        let topology = self.topology();
        let file = topology.snapshot.nccl.topology_file.as_ref()?;
        let outcome = match job::read_file(file) {
            Ok(file) => Ok(file::differences(topology, &self.gpus, &Topology::of_any(&file))),
            Err(unread) => Err(unread),
        };
        Some(FileCheck { path: &file.path, outcome })
    }
}
