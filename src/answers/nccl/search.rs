//! Which setting to try next on an NCCL that has failed. Nothing here runs it.

use super::{Advice, Change, Job};
use crate::snapshot::{Ending, Message, NcclRun, NcclSetting, SkipReason, Variable};
use crate::topology::{Device, Topology};

/// The usual switches, from the one that costs least.
const SWITCHES: [(&str, &str); 9] = [
    ("NCCL_NVLS_ENABLE", "0"),
    ("NCCL_CUMEM_HOST_ENABLE", "0"),
    ("NCCL_CUMEM_ENABLE", "0"),
    ("NCCL_P2P_LEVEL", "PXB"),
    ("NCCL_P2P_LEVEL", "NVL"),
    ("NCCL_IB_DISABLE", "1"),
    ("NCCL_SOCKET_IFNAME", "lo"),
    ("NCCL_SHM_DISABLE", "1"),
    ("NCCL_P2P_DISABLE", "1"),
];

pub(crate) struct Search<'a> {
    job: Job<'a>,
    /// What the model advises for the pairs that failed. The last keeps NCCL off them in any case.
    advice: Vec<NcclSetting>,
}

impl<'a> Search<'a> {
    pub(crate) fn new(topology: &'a Topology<'a>, gpus: Vec<&'a Device>) -> Self {
        let job = Job::new(topology, gpus);
        let Advice { remedies, is_needed, .. } = Advice::new(&job, topology);
        let advice = remedies.iter().filter(|_| is_needed).map(Change::setting).collect();
        Self { job, advice }
    }

    /// Whether NCCL would keep off every pair that has hung.
    pub(crate) fn is_safe(&self, setting: &NcclSetting) -> bool {
        self.direct_pairs(setting).iter().all(|(from, to)| !self.job.topology().may_hang(from, to))
    }

    /// There is none once the narrowest that passes is known, or all have been tried. When time is
    /// `short`, only all the switches together are left.
    pub(crate) fn next(&self, runs: &[NcclRun], short: bool) -> Option<NcclSetting> {
        if matches!(&runs.last()?.ending, Ending::Skipped(skip) if skip.reason != SkipReason::EarlierFailure)
        {
            return None;
        }
        let is_worthwhile = |setting: &NcclSetting| {
            runs.iter().all(|run| run.setting != *setting) && self.is_safe(setting)
        };
        if let Some(best) = runs.iter().rfind(|run| run.passed()) {
            // A failure that comes and goes would make any setting look like its cure.
            let as_set = runs.iter().filter(|run| run.setting.is_empty());
            if runs[0].ending.is_fault() && as_set.count() == 1 {
                return Some(NcclSetting::new());
            }
            let without = |name: &String| {
                let mut narrower = best.setting.clone();
                narrower.remove(name);
                narrower
            };
            return best.setting.keys().map(without).find(is_worthwhile);
        }
        let mut candidates = Vec::new();
        if !short {
            let hinted = runs
                .iter()
                .filter_map(|run| Some(with(&run.setting, [Message::among(&run.said)?.setting?])));
            candidates.extend(hinted.chain(self.advice.clone()));
            candidates.extend(self.switches().map(|switch| with(&self.base(), [switch])));
        }
        candidates.push(with(&self.base(), SWITCHES));
        candidates.into_iter().find(is_worthwhile)
    }

    fn base(&self) -> NcclSetting {
        self.advice.last().cloned().unwrap_or_default()
    }

    /// A level is worth trying only if it takes peer access from some pairs, and leaves it to others.
    fn switches(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let now = self.direct_pairs(&self.base()).len();
        SWITCHES.into_iter().filter(move |&switch| {
            switch.0 != Variable::P2pLevel.name()
                || (1..now).contains(&self.direct_pairs(&with(&self.base(), [switch])).len())
        })
    }

    fn direct_pairs(&self, setting: &NcclSetting) -> Vec<(&'a Device, &'a Device)> {
        let given = |variable: Variable| Some((variable, setting.get(variable.name())?.clone()));
        let variables: Vec<_> = Variable::ALL.into_iter().filter_map(given).collect();
        let pairs = self.job.pairs_under(&self.job.settings.with(&variables));
        pairs.iter().filter(|pair| pair.may_be_direct()).map(|pair| (pair.from, pair.to)).collect()
    }
}

fn with<'s>(
    setting: &NcclSetting,
    more: impl IntoIterator<Item = (&'s str, &'s str)>,
) -> NcclSetting {
    let more = more.into_iter().map(|(name, value)| (name.into(), value.into()));
    setting.clone().into_iter().chain(more).collect()
}
