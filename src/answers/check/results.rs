//! Turns the test records of one GPU's access to one memory into a verdict.

use std::sync::LazyLock;

use crate::snapshot::{
    Delivery, Failure, Mechanism, Memory, Program, Record, Skip, SkipReason, Trial,
};
use crate::topology::{Device, Topology};
use derive_more::Display;

/// The placeholder trial for an access without records: the first if no live test was run, and the
/// second if one was.
static NOT_RUN: LazyLock<[Trial; 2]> = LazyLock::new(|| {
    let details = ["the live test was not run", "left out of the live test"];
    details.map(|detail| Skip::new(SkipReason::NotRun, detail).into())
});

/// The records of one GPU's access to one memory.
// Their number grows with the square of the number of GPUs, so an untested one allocates nothing.
#[derive(Clone, Debug)]
pub(crate) struct Results {
    records: Box<[Record]>,
    not_run: &'static Trial,
}

impl Results {
    pub(super) fn new(topology: &Topology<'_>, from: &Device, to: Memory) -> Self {
        Self {
            records: topology.records(from, to).iter().copied().cloned().collect(),
            not_run: &NOT_RUN[usize::from(topology.snapshot.live.known().is_some())],
        }
    }

    /// The trial of each record.
    pub(crate) fn trials(&self) -> impl Iterator<Item = (Mechanism, &Trial)> {
        self.records.iter().map(|record| (record.mechanism, &record.outcome))
    }

    /// The records of programs other than topo.
    pub(crate) fn imported(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|record| record.program != Program::Topo)
    }

    pub(crate) fn by(&self, mechanism: Mechanism) -> Option<&Trial> {
        self.trials().find(|(by, _)| *by == mechanism).map(|(_, trial)| trial)
    }

    /// The trial within one process, which is the only one that is timed.
    pub(crate) fn trial(&self) -> &Trial {
        self.by(Mechanism::InProcess).or(self.by(Mechanism::ThroughHost)).unwrap_or(self.not_run)
    }

    /// For each run of that trial, by any program, the GB/s of the faster of kernel and copy
    /// engine.
    pub(super) fn rates(&self, reading: bool) -> impl Iterator<Item = f64> {
        let is_direct = self.by(Mechanism::InProcess).is_some();
        let timed = if is_direct { Mechanism::InProcess } else { Mechanism::ThroughHost };
        let runs = self.trials().filter(move |&(by, _)| by == timed);
        runs.filter_map(move |(_, trial)| trial.best_gb_per_s(reading))
    }

    /// The worst verdict of all records. A mechanism that the platform lacks is ignored.
    pub(super) fn verdict(&self) -> Verdict {
        // A record of another program that did not check the data must not hide one that did.
        let counts = |record: &&Record| {
            record.program == Program::Topo || record.outcome.passed() || record.outcome.failed()
        };
        let verdicts =
            self.records.iter().filter(counts).map(|record| Verdict::of(&record.outcome));
        verdicts
            .filter(|&verdict| verdict != Verdict::Unsupported)
            .max()
            .unwrap_or(Verdict::Untested)
    }

    /// The mechanisms that gave wrong data, hung or failed. One that is not listed may have gone
    /// untested: a pair that hangs within one process is not tried across processes.
    pub(crate) fn failed_mechanisms(&self) -> Vec<Mechanism> {
        self.trials().filter(|(_, trial)| trial.failed()).map(|(mechanism, _)| mechanism).collect()
    }

    /// Why the access was not tested, taken from the first mechanism that was not.
    pub(crate) fn skip(&self) -> Option<&Skip> {
        let trials = self.trials().map(|(_, trial)| trial).chain([self.trial()]);
        let mut untested = trials.filter(|trial| Verdict::of(trial) == Verdict::Untested);
        untested.find_map(|trial| trial.skipped.as_ref())
    }

    /// Each step that hung or failed, by any mechanism.
    pub(super) fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.trials().flat_map(|(_, trial)| trial.failures())
    }
}

/// The result of testing a pair. It is never inferred from the pair's label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[non_exhaustive]
#[display(rename_all = "kebab-case")]
pub enum Verdict {
    /// Peer access is claimed, and all data arrived in reads and writes, both by kernel and by copy
    /// engine. It also arrived across processes, by each mechanism that the platform has.
    Ok,
    /// Peer access is not claimed.
    Unsupported,
    /// The pair was not tested, or its test did not finish.
    Untested,
    /// A call failed, or the test process crashed.
    Error,
    /// A step did not finish before its timeout.
    Hang,
    /// The data was wrong.
    Broken,
}

impl Verdict {
    /// Whether something was seen to be broken.
    pub fn is_fault(self) -> bool {
        matches!(self, Self::Error | Self::Hang | Self::Broken)
    }

    pub(crate) fn of(trial: &Trial) -> Self {
        let faults = trial.deliveries().filter_map(|delivery| match delivery {
            Delivery::Ok | Delivery::Unchecked => None,
            Delivery::Wrong(_) => Some(Self::Broken),
            Delivery::Failed(failure) => Some(Self::of_failure(failure)),
        });
        let reads = trial.latency_damage.iter().map(|_| Self::Broken);
        let step = trial.failed_step.iter().map(|step| Self::of_failure(&step.failure));
        match faults.chain(reads).chain(step).max() {
            Some(fault) => fault,
            None if trial.passed() => Self::Ok,
            None if trial.is_unavailable() => Self::Unsupported,
            None => Self::Untested,
        }
    }

    fn of_failure(failure: &Failure) -> Self {
        if matches!(failure, Failure::Hang { .. }) { Self::Hang } else { Self::Error }
    }
}
