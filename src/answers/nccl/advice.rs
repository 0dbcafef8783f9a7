//! Finds the least restrictive settings under which NCCL uses no failing pair.

use std::collections::{BTreeMap, BTreeSet};

use super::change::level_variables;
use super::machine::to_nic;
use super::{Change, Connection, Job, PathType, Reason, Transport, pairs};
use crate::snapshot::{Mechanism, Variable};
use crate::topology::{Device, Topology};

/// What to set, given the results of a check.
#[derive(Debug, Default)]
pub(crate) struct Advice<'a> {
    /// The failing pairs that NCCL will or may use under the current settings.
    pub(crate) exposed: Vec<Connection<'a>>,
    /// Whether, under the current settings, a job uses a failing pair or does not start.
    pub(crate) is_needed: bool,
    /// Settings that each avoid every failing pair, the most permissive first. There are none if
    /// no pair fails.
    pub(crate) candidates: Vec<Change>,
    /// A level that lets NCCL use more of the pairs that work. Whether that is faster is for the
    /// user to measure.
    pub(crate) to_measure: Option<Change>,
    /// Whether a pair fails with legacy IPC, which vLLM's own all-reduce uses regardless of NCCL's
    /// settings.
    pub(crate) breaks_vllm: bool,
    /// The GPUs that no setting helps: they are unusable, or a copy through the host fails.
    pub(crate) beyond_help: Vec<&'a Device>,
}

impl<'a> Advice<'a> {
    pub(crate) fn new(job: &Job<'a>, checked: &Topology<'_>) -> Self {
        let sharing = [job.sharing()];
        let is_exposed = |pair: &&Connection<'a>| {
            pair.may_be_direct() && checked.pair_fails(pair.from, pair.to, &sharing)
        };
        let exposed: Vec<Connection<'a>> = job.pairs.iter().filter(is_exposed).cloned().collect();
        let mut beyond_help = job.gpus.clone();
        beyond_help.retain(|gpu| {
            checked.is_unusable(gpu)
                || job.topology().is_unusable(gpu)
                || job.gpus.iter().any(|other| checked.copy_fails(gpu, other))
        });

        let candidates = candidates(job, checked);
        let fails_for_vllm =
            |pair: &Connection<'_>| checked.pair_fails(pair.from, pair.to, &[Mechanism::Ipc]);
        Self {
            is_needed: !exposed.is_empty() || job.count(Transport::Stops) > 0,
            exposed,
            to_measure: if candidates.is_empty() { level_to_measure(job, checked) } else { None },
            candidates,
            breaks_vllm: job.pairs.iter().any(fails_for_vllm),
            beyond_help,
        }
    }
}

/// The settings that avoid every failing pair. Lowering the level for peer access is always enough.
/// If pairs fail with only one mechanism of sharing memory, choosing the other may allow a higher
/// level.
fn candidates(job: &Job<'_>, checked: &Topology<'_>) -> Vec<Change> {
    let limit = |sharing: &[Mechanism]| -> Option<PathType> {
        let failing =
            job.pairs.iter().filter(|pair| checked.pair_fails(pair.from, pair.to, sharing));
        let level = job.level_avoiding(failing.map(|pair| (pair.from, pair.to)))?;
        // Where NVLink is unknown, a failing pair may be using it.
        Some(if job.topology().knows_nvlink() { level } else { PathType::Loc })
    };
    let change = |level: Option<PathType>, cumem: Option<&str>, sharing: &[Mechanism]| {
        let mut variables = level.map(|level| level_variables(job, level)).unwrap_or_default();
        variables.extend(cumem.map(|value| (Variable::CumemEnable, value.into())));
        let pairs = job.pairs_under(&job.settings.with(&variables));
        if pairs.iter().any(|pair| pair.transport == Transport::Stops) {
            variables.push((Variable::IgnoreDisabledP2p, "1".into()));
        }
        Change::new(job, checked, variables, sharing)
    };

    let any = Mechanism::ACROSS_PROCESSES;
    let plain = limit(&any);
    if plain.is_none() {
        let stops = job.count(Transport::Stops) > 0;
        return Vec::from_iter(stops.then(|| change(None, None, &any)));
    }
    // Needing no level is as permissive as the highest level.
    let permissiveness = |level: Option<PathType>| level.unwrap_or(PathType::Sys);
    let choices = [(Mechanism::Ipc, "0"), (Mechanism::Export, "1")];
    let choices = choices.map(|(mechanism, value)| (limit(&[mechanism]), mechanism, value));
    let best = choices.into_iter().max_by_key(|&(level, ..)| permissiveness(level));
    let mut candidates = Vec::new();
    if let Some((level, mechanism, value)) = best
        && permissiveness(level) > permissiveness(plain)
    {
        candidates.push(change(level, Some(value), &[mechanism]));
    }
    candidates.push(change(plain, None, &any));
    candidates
}

/// The lowest level that gives peer access to the most additional pairs, all of which passed their
/// test.
fn level_to_measure(job: &Job<'_>, checked: &Topology<'_>) -> Option<Change> {
    let mut worthwhile = BTreeSet::new();
    for pair in job.pairs.iter().filter(|pair| pair.reason == Reason::BeyondLevel) {
        if checked.pair_passed(pair.from, pair.to) {
            worthwhile.extend(pair.path.map(|types| types.farthest));
        }
    }
    let change = |level: PathType| Change::to_level(job, checked, level);
    let gains_only_tested_pairs = |change: &Change| change.untested == 0 && change.gained.count > 0;
    worthwhile.into_iter().rev().map(change).find(gains_only_tested_pairs)
}

impl Job<'_> {
    /// The most permissive level at which NCCL uses none of these pairs of the job. There is none
    /// if NCCL would not use them at any level.
    ///
    /// The level is also safe for a communicator with only some of the GPUs, which may lack the
    /// relay of an `NVB` pair and, on AMD, has another default. If a path is uncertain, its closest
    /// possible type counts.
    pub(crate) fn level_avoiding<'d>(
        &self,
        pairs: impl IntoIterator<Item = (&'d Device, &'d Device)>,
    ) -> Option<PathType> {
        let topology = self.machine.topology;
        let is_allowed = |&(a, b): &(&Device, &Device)| -> bool {
            pairs::refusal(topology, &self.settings, a, b).is_none()
        };
        let of_gpu = |gpu: &&Device| (gpu.number, self.machine.neighbours(gpu, &self.gpus));
        let neighbours: BTreeMap<usize, Vec<&Device>> = self.gpus.iter().map(of_gpu).collect();
        let has_shortcut = |from: &Device, to: &Device| -> bool {
            self.machine.shortcut(from, to, &neighbours[&from.number]).is_some()
        };
        let closest = |(a, b): (&Device, &Device)| -> PathType {
            let path = self.machine.between_gpus(a, b).map(|path| path.types.closest);
            match path {
                Some(PathType::Sys) if has_shortcut(a, b) || has_shortcut(b, a) => PathType::Phb,
                _ => path.unwrap_or(PathType::Nvl),
            }
        };
        Some(self.level_below(pairs.into_iter().filter(is_allowed).map(closest).min()?))
    }

    /// The most permissive level at which NCCL uses GPUDirect RDMA on none of these routes between
    /// a GPU and a NIC. There is none if the current level already avoids them.
    pub(crate) fn gdr_level_avoiding<'d>(
        &self,
        routes: impl Iterator<Item = (&'d Device, &'d Device)>,
    ) -> Option<PathType> {
        let paths = routes.filter_map(|(gpu, nic)| to_nic(&self.machine, gpu, nic));
        let closest = paths.map(|path| path.types.closest).min()?;
        if closest > self.settings.gdr_level() {
            return None;
        }
        let levels = [PathType::Loc, PathType::Pix, PathType::Pxb, PathType::Phb];
        levels.into_iter().rfind(|&level| level < closest)
    }

    /// The highest level that excludes `path`. NCCL's manual does not list `NVB`, so that level is
    /// chosen only where it makes a difference.
    pub(super) fn level_below(&self, path: PathType) -> PathType {
        let has_relays = self.pairs.iter().any(|pair| pair.relay.is_some());
        let mut levels = PathType::LEVELS.into_iter().filter(|&level| level < path);
        levels.rfind(|&level| level != PathType::Nvb || has_relays).unwrap_or(PathType::Loc)
    }

    /// How the job's processes share memory. cuMem needs driver 525, the first of CUDA 12.
    pub(crate) fn sharing(&self) -> Mechanism {
        let by_default = self.topology().driver_branch().is_none_or(|branch| branch >= 525);
        if self.settings.cumem().unwrap_or(by_default) { Mechanism::Export } else { Mechanism::Ipc }
    }
}
