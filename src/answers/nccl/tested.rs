//! The results of running the real NCCL on one machine, under one setting after another.

use crate::snapshot::{Ending, Fact, NcclLibrary, Run, RunKind, SkipReason};
use crate::topology::Topology;

#[derive(Clone, Debug)]
pub(crate) struct NcclTest {
    pub(crate) library: NcclLibrary,
    /// The first run has the user's own variables.
    pub(crate) runs: Vec<Run>,
}

impl NcclTest {
    pub(crate) fn of(topology: &Topology<'_>) -> Fact<Self> {
        let runs = topology.snapshot.runs.iter().filter(|run| run.kind == RunKind::Node);
        let library = topology.snapshot.live.as_ref().and_then(|live| live.nccl.clone());
        library.map(|library| Self { library, runs: runs.cloned().collect() })
    }

    /// The run that passed with the least restrictive setting, if each of its variables was shown
    /// to be needed. There is none if the search ended early.
    pub(crate) fn best(&self) -> Option<&Run> {
        let best = self.runs.iter().rfind(|run| run.passed())?;
        best.setting.keys().all(|name| is_needed(&self.runs, best, name)).then_some(best)
    }
}

/// Whether NCCL has failed without a variable of the `best` run, while it had all the others.
pub(super) fn is_needed(runs: &[Run], best: &Run, name: &str) -> bool {
    let has_the_others = |run: &Run| {
        best.setting.keys().all(|other| run.setting.contains_key(other) == (other != name))
    };
    runs.iter().any(|run| has_failed(run) && has_the_others(run))
}

/// Whether the run failed, or was skipped because an earlier failure made it unsafe.
pub(super) fn has_failed(run: &Run) -> bool {
    match run.ending() {
        Ending::Skipped(skip) => skip.reason == SkipReason::EarlierFailure,
        ending => ending.is_fault(),
    }
}
