//! Variables to set, and what that costs. `topo nccl` and `topo check` share this wording.

use std::collections::BTreeSet;
use std::fmt;

use derive_more::Display;
use itertools::Itertools;

use super::{Job, PathType, PathTypes, Transport};
use crate::snapshot::{Mechanism, NcclSetting, Variable};
use crate::topology::Topology;
use crate::util::words;

/// vLLM's own all-reduce opens its peers' memory by legacy IPC, and by default trusts the driver's
/// claim of peer access without testing it.
pub(crate) const VLLM_ADVICE: &str = "If you use vLLM, start it with \
    --disable-custom-all-reduce. On two GPUs or over NVLink, vLLM's own all-reduce ignores \
    NCCL's settings and uses the peer access that fails.";
pub(crate) const VLLM_FLAG: &str = "--disable-custom-all-reduce";

/// Variables to set, and what that does to the pairs that do not fail.
#[derive(Clone, Debug, Default)]
pub(crate) struct Change {
    pub(crate) variables: Vec<(Variable, String)>,
    /// The pairs that have peer access now, and would lose it.
    pub(crate) lost: PairCount,
    /// The pairs that would gain peer access.
    pub(crate) gained: PairCount,
    /// How many of the `gained` pairs were not tested.
    pub(crate) untested: usize,
    /// How many pairs would have peer access.
    pub(crate) kept: usize,
}

/// Some ordered pairs, and the types of their paths.
#[derive(Clone, Debug, Default, Display)]
#[display("{}", words::count(*count, "pair"))]
pub(crate) struct PairCount {
    pub(crate) count: usize,
    pub(crate) paths: BTreeSet<PathType>,
}

impl Change {
    pub(crate) fn to_level(job: &Job<'_>, checked: &Topology<'_>, level: PathType) -> Self {
        Self::new(job, checked, level_variables(job, level), &Mechanism::ACROSS_PROCESSES)
    }

    pub(super) fn new(
        job: &Job<'_>,
        checked: &Topology<'_>,
        variables: Vec<(Variable, String)>,
        sharing: &[Mechanism],
    ) -> Self {
        let after = job.pairs_under(&job.settings.with(&variables));
        let mut change = Self { variables, ..Self::default() };
        for (before, after) in job.pairs.iter().zip(after) {
            // A relayed pair's own result does not count: both GPUs use the relay's memory.
            let works = match after.relay {
                Some(relay) => checked.pair_works(after.from, relay, sharing),
                None => checked.pair_works(after.from, after.to, sharing),
            };
            let [had, has] = [before, &after].map(|pair| pair.transport == Transport::Peer);
            change.kept += usize::from(has);
            match (had, has, works) {
                (true, false, Some(true) | None) => change.lost.add(after.path),
                (false, true, _) => {
                    change.gained.add(after.path);
                    change.untested += usize::from(works.is_none());
                }
                _ => {}
            }
        }
        change
    }

    pub(crate) fn setting(&self) -> NcclSetting {
        self.variables
            .iter()
            .map(|(variable, value)| (variable.into_str().into(), Some(value.clone())))
            .collect()
    }

    /// What it does and what it costs, in a few sentences.
    pub(crate) fn cost(&self) -> String {
        let mut sentences = Vec::new();
        for (variable, value) in &self.variables {
            sentences.extend(effect(*variable, value).map(String::from));
        }
        if self.kept == 0 {
            sentences.push("With this setting, NCCL makes no direct GPU-to-GPU transfers.".into());
        }
        if self.lost.count > 0 {
            sentences.push(format!(
                "The setting also turns off peer access for {} that did not fail ({}), so the \
                 job can be slower.",
                self.lost,
                self.lost.paths_in_words()
            ));
        } else if self.kept > 0 && self.gained.count == 0 {
            sentences.push("The setting does not slow down any pair that works now.".into());
        }
        if self.gained.count > 0 {
            let untested = match self.untested {
                0 => String::new(),
                count => format!(", including {count} untested"),
            };
            sentences.push(format!(
                "It turns on peer access for {} ({}){untested}.",
                self.gained,
                self.gained.paths_in_words()
            ));
        }
        sentences.join(" ")
    }
}

/// What a variable other than a level does.
fn effect(variable: Variable, value: &str) -> Option<&'static str> {
    match (variable, value) {
        (Variable::CumemEnable, "0") => Some(
            "Processes then share GPU memory by legacy CUDA IPC, which works on this machine. \
             NCCL features that need CUDA's cuMem API, such as NVLink between machines, are \
             turned off.",
        ),
        (Variable::CumemEnable, _) => Some(
            "Processes then share GPU memory by CUDA's cuMem API, which works on this machine. \
             That is NCCL's default, but some frameworks turn it off.",
        ),
        (Variable::IgnoreDisabledP2p, _) => Some(
            "NCCL then starts, and uses host memory for the pairs for which NVML reports no peer \
             access.",
        ),
        _ => None,
    }
}

impl PairCount {
    /// Names the path types as NCCL's, because NCCL's `PHB` is not the same as our label `PHB`.
    pub(crate) fn paths_in_words(&self) -> String {
        if self.paths.iter().eq([&PathType::Nvl]) {
            "connected by NVLink".into()
        } else {
            format!("NCCL's path type: {}", self.paths.iter().format(", "))
        }
    }

    fn add(&mut self, path: Option<PathTypes>) {
        self.count += 1;
        self.paths.extend(path.into_iter().flat_map(PathTypes::iter));
    }
}

/// `NCCL_P2P_LEVEL=NVL NCCL_CUMEM_ENABLE=0`.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let variables = self.variables.iter();
        variables
            .map(|(variable, value)| format!("{}={value}", variable.into_str()))
            .format(" ")
            .fmt(f)
    }
}

/// The variables that set a level for peer access. `NCCL_P2P_DISABLE=1` overrides any level, so
/// they also reset it if it is set.
pub(super) fn level_variables(job: &Job<'_>, level: PathType) -> Vec<(Variable, String)> {
    if level == PathType::Loc {
        return vec![(Variable::P2pDisable, "1".into())];
    }
    let mut variables = vec![(Variable::P2pLevel, level.to_string())];
    if job.settings.is_on(Variable::P2pDisable) {
        variables.push((Variable::P2pDisable, "0".into()));
    }
    variables
}
