//! Each ordered pair of GPUs, with what the drivers claim about it and what the live test found.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Results, Verdict};
use crate::snapshot::{
    Capability, Claim, Fact, FunctionId, Label, Labels, Mechanism, Memory, P2pStatus,
};
use crate::topology::{Device, Topology};
use crate::util::words;

/// One GPU's access to another's memory.
#[derive(Clone, Debug)]
pub struct Pair {
    from: Arc<Device>,
    to: Arc<Device>,
    /// The possible labels. There is one, unless the source has too little information to decide.
    pub(crate) labels: Option<Labels>,
    /// NVML's answer about reading, or about writing if only that is refused.
    pub(crate) status: Fact<P2pStatus>,
    pub(crate) claim: Fact<Claim>,
    pub(crate) results: Results,
    /// What the route allows, in GB/s.
    pub(crate) nominal: Option<f64>,
    /// How much the error counters on the route rose in a soak test, if any could be read.
    pub(crate) link_errors: Option<u64>,
    verdict: Verdict,
}

impl Pair {
    pub(super) fn new(topology: &Topology<'_>, from: &Arc<Device>, to: &Arc<Device>) -> Self {
        let claim = topology.claim(from, to);
        let status = match topology.p2p_status(Capability::Read, from, to) {
            Fact::Known(P2pStatus::Ok) => {
                let write = topology.p2p_status(Capability::Write, from, to);
                Fact::Known(write.get().unwrap_or(P2pStatus::Ok))
            }
            read => read,
        };
        let results = Results::new(topology, from, Memory::Gpu(to.id));
        let lacks_access = match claim.get() {
            Some(claim) => !claim.access,
            None => {
                results.imported().next().is_none()
                    && results.trials().map(|(by, _)| by).eq([Mechanism::ThroughHost])
            }
        };
        let (mut verdict, mut nominal) = (results.verdict(), topology.gb_per_s(from, to));
        if lacks_access && !verdict.is_fault() {
            nominal = None;
            // If one of the GPUs was not tested, that is already reported as a gap, so the pair
            // does not count as untested too.
            if verdict == Verdict::Ok
                || !topology.passed_self_test(from)
                || !topology.passed_self_test(to)
            {
                verdict = Verdict::Unsupported;
            }
        }
        Self {
            from: Arc::clone(from),
            to: Arc::clone(to),
            labels: topology.labels(from, to),
            status,
            nominal,
            claim,
            results,
            link_errors: topology.link_errors(from, Some(to)),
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

    /// CUDA's P2P performance rank, where 0 is the best on this machine. There is none without peer
    /// access.
    pub fn rank(&self) -> Option<u32> {
        self.claim.known().filter(|claim| claim.access)?.rank
    }

    /// What the live test found.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The measured GB/s of reading or writing, whichever is slower. Each counts with the faster of
    /// kernel and copy engine.
    pub fn gb_per_s(&self) -> Option<f64> {
        self.results.trial().slower_gb_per_s()
    }

    /// The PCI function of the GPU that accesses, then that of the GPU that owns the memory.
    pub(crate) fn ids(&self) -> (FunctionId, FunctionId) {
        (self.from.id, self.to.id)
    }

    pub(crate) fn is_claimed(&self) -> bool {
        self.claim.known().is_some_and(|claim| claim.access)
    }

    /// Whether CUDA denies it peer access or, where CUDA was not asked, NVML does.
    pub(crate) fn is_refused(&self) -> bool {
        match self.claim.known() {
            Some(claim) => !claim.access,
            None => self.status.get().is_some_and(P2pStatus::is_refusal),
        }
    }

    pub(crate) fn is_nvlink(&self) -> bool {
        self.label().is_some_and(Label::is_nvlink)
    }
}

/// The GPU that all these pairs have in common, if there is exactly one.
pub(super) fn common_gpu<'a>(pairs: impl IntoIterator<Item = &'a Pair>) -> Option<&'a Device> {
    let mut pairs = pairs.into_iter();
    let first = pairs.next()?;
    let mut common = vec![first.from(), first.to()];
    for pair in pairs {
        common.retain(|&gpu| gpu == pair.from() || gpu == pair.to());
    }
    if let [gpu] = common[..] { Some(gpu) } else { None }
}

/// Ordered pairs in few words: `among GPU0-2 and GPU3 to GPU4-6`.
pub(crate) fn describe_pairs<'a>(pairs: impl IntoIterator<Item = &'a Pair>) -> String {
    let mut targets: BTreeMap<usize, BTreeSet<usize>> = BTreeMap::new();
    for pair in pairs {
        targets.entry(pair.from.number).or_default().insert(pair.to.number);
    }
    let group = |gpu: usize| -> Option<BTreeSet<usize>> {
        Some(targets.get(&gpu)? | &BTreeSet::from([gpu]))
    };
    let groups: BTreeMap<usize, BTreeSet<usize>> =
        targets.keys().filter_map(|&g| Some((g, group(g)?))).collect();
    let mut members: BTreeMap<&BTreeSet<usize>, usize> = BTreeMap::new();
    for group in groups.values() {
        *members.entry(group).or_default() += 1;
    }
    let mut phrases = Vec::new();
    let mut sources: BTreeMap<&BTreeSet<usize>, Vec<usize>> = BTreeMap::new();
    for (gpu, group) in &groups {
        if members[group] < group.len() {
            sources.entry(&targets[gpu]).or_default().push(*gpu);
        } else if group.first() == Some(gpu) {
            let phrase = match group.last() {
                Some(other) if group.len() == 2 => format!("between GPU{gpu} and GPU{other}"),
                _ => format!("among {}", words::gpus(group.iter().copied())),
            };
            phrases.push((*gpu, phrase));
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
