//! Each pair and each GPU, with what is claimed of it and what the live test saw.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use super::Verdict;
use crate::snapshot::{
    Capability, Claim, Fact, Failure, FunctionId, GpuTrials, Mechanism, P2pStatus, Skip,
    SkipReason, Trial,
};
use crate::topology::{Device, Label, Labels, Topology};
use crate::util::words;

/// The trial of all that was not run, where there was no live test and where there was one.
static NOT_RUN: LazyLock<[Arc<Trial>; 2]> = LazyLock::new(|| {
    let details = ["the live test was not run", "left out of the live test"];
    details.map(|detail| Arc::new(Skip::new(SkipReason::NotRun, detail).into()))
});

/// One GPU's access to another's memory.
// There are as many as the square of the GPUs, so one that was not tested allocates nothing.
#[derive(Clone, Debug)]
pub struct Pair {
    from: Arc<Device>,
    to: Arc<Device>,
    /// One, unless the source leaves several open.
    pub(crate) labels: Option<Labels>,
    /// NVML's answer about reading, or about writing if only that is refused.
    pub(crate) status: Fact<P2pStatus>,
    pub(crate) claim: Fact<Claim>,
    /// The test within one process.
    pub(crate) trial: Arc<Trial>,
    /// The tests across processes, of a pair that claims access.
    across: Box<[(Mechanism, Trial)]>,
    /// What the route allows, in GB/s.
    pub(crate) nominal: Option<f64>,
    verdict: Verdict,
}

impl Pair {
    pub(super) fn new(topology: &Topology<'_>, from: &Arc<Device>, to: &Arc<Device>) -> Self {
        let ids = Fact::from(from.bus_id().zip(to.bus_id()));
        let claim =
            topology.cuda().as_ref().and_then(|cuda| ids.and_then(|(a, b)| cuda.claim(a, b)));
        let status = |capability: Capability| match topology.gpu(from) {
            Some(gpu) => gpu.p2p_status(capability, to.id),
            None => Fact::NotCollected,
        };
        let status = match status(Capability::Read) {
            Fact::Known(P2pStatus::Ok) => {
                Fact::Known(status(Capability::Write).get().unwrap_or(P2pStatus::Ok))
            }
            read => read,
        };
        let trial_by = |mechanism: Mechanism| -> Option<Trial> {
            trials_of(topology, from)?.peers_by(mechanism).get(&to.bus_id()?).cloned()
        };
        let trial = match trial_by(Mechanism::InProcess) {
            Some(trial) => Arc::new(trial),
            None => Arc::clone(not_run(topology)),
        };
        let across: Box<[(Mechanism, Trial)]> = Mechanism::ACROSS_PROCESSES
            .into_iter()
            .filter_map(|mechanism| Some((mechanism, trial_by(mechanism)?)))
            .collect();

        // A mechanism that the platform lacks has no say.
        let verdicts = across.iter().map(|(_, trial)| Verdict::of(trial));
        let verdicts = verdicts.filter(|&verdict| verdict != Verdict::Unsupported);
        let mut verdict = verdicts.fold(Verdict::of(&trial), Verdict::max);
        let mut nominal = topology.gb_per_s(from, to);
        if claim.known().is_some_and(|claim| !claim.access) && !verdict.is_fault() {
            nominal = None;
            // Where one of the GPUs went untested, that is the gap, and the pair adds none.
            let is_sound = |gpu| trials_of(topology, gpu).is_some_and(GpuTrials::passed);
            if verdict == Verdict::Ok || !is_sound(from) || !is_sound(to) {
                verdict = Verdict::Unsupported;
            }
        } else if verdict == Verdict::Ok && claim.known().is_none() {
            // Without the claim, a copy may have gone through the host.
            verdict = Verdict::Untested;
        }
        Self {
            from: Arc::clone(from),
            to: Arc::clone(to),
            labels: topology.labels(from, to),
            status,
            nominal,
            claim,
            trial,
            across,
            verdict,
        }
    }

    /// The GPU that accesses.
    pub fn from(&self) -> &Device {
        &self.from
    }

    /// The GPU that owns the memory.
    pub fn to(&self) -> &Device {
        &self.to
    }

    /// How the two are connected.
    pub fn label(&self) -> Option<Label> {
        self.labels?.certain()
    }

    /// CUDA's performance rank: 0 is the best on this machine. There is none without peer access.
    pub fn rank(&self) -> Option<u32> {
        self.claim.known().filter(|claim| claim.access)?.rank
    }

    /// What the live test found.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The trial of each mechanism that has one.
    pub(crate) fn trials(&self) -> impl Iterator<Item = (Mechanism, &Trial)> {
        let across = self.across.iter().map(|(mechanism, trial)| (*mechanism, trial));
        [(Mechanism::InProcess, &*self.trial)].into_iter().chain(across)
    }

    /// The mechanisms that gave wrong data, hung or failed. One that is not listed may have gone
    /// untested: a pair that hangs within one process is not tried across processes.
    pub(crate) fn failed_mechanisms(&self) -> Vec<Mechanism> {
        let failed = self.trials().filter(|(_, trial)| Verdict::of(trial).is_fault());
        failed.map(|(mechanism, _)| mechanism).collect()
    }

    /// Why it went untested, by the first mechanism that did.
    pub(crate) fn skip(&self) -> Option<&Skip> {
        let mut untested =
            self.trials().filter(|(_, trial)| Verdict::of(trial) == Verdict::Untested);
        untested.find_map(|(_, trial)| trial.skipped.as_ref())
    }

    /// Whether a call failed or hung, by any mechanism.
    pub(crate) fn has_failure(&self) -> bool {
        self.trials().any(|(_, trial)| trial.failures().next().is_some())
    }

    /// Whether it failed only because other processes have used up a GPU's peers.
    pub(crate) fn has_too_many_peers(&self) -> bool {
        const TOO_MANY_PEERS: u32 = 711;
        let mut failures = self.trials().flat_map(|(_, trial)| trial.failures());
        self.verdict == Verdict::Error
            && failures
                .all(|failure| matches!(failure, Failure::Error { code: Some(TOO_MANY_PEERS), .. }))
    }

    /// The accessor's function, then the owner's.
    pub(crate) fn ids(&self) -> (FunctionId, FunctionId) {
        (self.from.id, self.to.id)
    }

    pub(crate) fn is_claimed(&self) -> bool {
        self.claim.known().is_some_and(|claim| claim.access)
    }

    pub(crate) fn is_nvlink(&self) -> bool {
        self.label().is_some_and(Label::is_nvlink)
    }
}

pub(super) fn trials_of<'a>(topology: &Topology<'a>, gpu: &Device) -> Option<&'a GpuTrials> {
    topology.live().known()?.gpus.get(&gpu.bus_id()?)
}

pub(super) fn not_run(topology: &Topology<'_>) -> &'static Arc<Trial> {
    &NOT_RUN[usize::from(topology.live().known().is_some())]
}

/// Ordered pairs in few words: `among GPU0-2 and GPU3 to GPU4-6`.
pub(crate) fn describe_pairs<'a>(pairs: impl IntoIterator<Item = &'a Pair>) -> String {
    let mut targets: BTreeMap<usize, BTreeSet<usize>> = BTreeMap::new();
    for pair in pairs {
        targets.entry(pair.from.number).or_default().insert(pair.to.number);
    }
    let circle = |gpu: usize| -> Option<BTreeSet<usize>> {
        Some(targets.get(&gpu)? | &BTreeSet::from([gpu]))
    };
    let circles: BTreeMap<usize, BTreeSet<usize>> =
        targets.keys().filter_map(|&g| Some((g, circle(g)?))).collect();
    let mut members: BTreeMap<&BTreeSet<usize>, usize> = BTreeMap::new();
    for circle in circles.values() {
        *members.entry(circle).or_default() += 1;
    }
    let mut phrases = Vec::new();
    let mut sources: BTreeMap<&BTreeSet<usize>, Vec<usize>> = BTreeMap::new();
    for (gpu, circle) in &circles {
        if members[circle] < circle.len() {
            sources.entry(&targets[gpu]).or_default().push(*gpu);
        } else if circle.first() == Some(gpu) {
            phrases.push((*gpu, format!("among {}", words::gpus(circle.iter().copied()))));
        }
    }
    for (to, from) in sources {
        phrases.push((
            from[0],
            format!("{} to {}", words::gpus(from), words::gpus(to.iter().copied())),
        ));
    }
    phrases.sort();
    words::some(phrases.into_iter().map(|(_, phrase)| phrase), 8)
}
