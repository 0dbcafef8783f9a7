//! Chooses which setting to try next after NCCL has failed. Nothing here runs NCCL.
//!
//! A failing run may take a whole timeout, but a passing run takes seconds. So after the most
//! likely settings, the search sets all the variables in `SWITCHES` at once, and then removes them
//! one by one.

use crate::snapshot::{Failure, Memory, SkipReason};
use std::cmp::Reverse;

use itertools::Itertools;

use super::setting::{SWITCHES, Switch, with};
use super::tested::{has_failed, is_needed};
use super::{Advice, Change, Job};
use crate::snapshot::{Message, NcclSetting, Run, Variable};
use crate::topology::{Device, Topology};

pub(crate) struct Search<'a> {
    job: Job<'a>,
    /// What the model advises for the pairs that failed. The last setting avoids them whichever way
    /// processes share memory.
    advice: Vec<NcclSetting>,
    /// The setting that unsets the user's own NCCL variables.
    without_own: NcclSetting,
}

impl<'a> Search<'a> {
    pub(crate) fn new(topology: &'a Topology<'a>, gpus: Vec<&'a Device>, own: Vec<String>) -> Self {
        let job = Job::new(topology, gpus);
        let Advice { candidates, is_needed, .. } = Advice::new(&job, topology);
        let advice = candidates.iter().filter(|_| is_needed).map(Change::setting).collect();
        Self { job, advice, without_own: own.into_iter().map(|name| (name, None)).collect() }
    }

    /// Whether NCCL would avoid peer access for every pair that may hang.
    pub(crate) fn is_safe(&self, setting: &NcclSetting) -> bool {
        self.direct_pairs(setting).iter().all(|(from, to)| !may_hang(self.job.topology(), from, to))
    }

    /// The next setting to try. There is none once the least restrictive setting that passes is
    /// known, or nothing is left to try. If the search `is_late`, it skips the unlikely settings.
    pub(crate) fn next(&self, runs: &[Run], is_late: bool) -> Option<NcclSetting> {
        let last = runs.last()?;
        if !last.passed() && !has_failed(last) {
            return None;
        }
        let is_new = |setting: &NcclSetting| runs.iter().all(|run| run.setting != *setting);
        if let Some(best) = runs.iter().rfind(|run| run.passed()) {
            // An intermittent failure would make any setting look like a workaround, so run once
            // more with the user's own settings.
            let as_set = runs.iter().filter(|run| run.setting.is_empty());
            if runs[0].ending().is_fault() && as_set.count() == 1 {
                return Some(NcclSetting::new());
            }
            return self.narrower(runs, best).into_iter().find(is_new);
        }
        let base = self.advice.last().cloned().unwrap_or_default();
        let switches = self.switches(&base);
        let mut everything = self.without_own.clone();
        everything.extend(with(&base, switches.iter().copied()));

        let mut candidates = vec![self.without_own.clone()];
        for run in runs {
            let hint = Message::among(run.log_lines()).and_then(|known| known.setting);
            candidates.extend(hint.map(|hint| with(&run.setting, [hint])));
        }
        candidates.extend(self.advice.clone());
        candidates.push(everything);
        if !is_late {
            // One of the variables may itself make the combined run fail, so also try each alone.
            candidates.extend(switches.into_iter().map(|switch| with(&base, [switch])));
        }
        candidates.into_iter().find(|setting| is_new(setting) && self.is_safe(setting))
    }

    /// Less restrictive versions of the `best` run's setting. Each drops one variable that may not
    /// be needed, the most costly first. The last may raise the level for peer access instead.
    fn narrower(&self, runs: &[Run], best: &Run) -> Vec<NcclSetting> {
        let cost =
            |name: &&String| Switch::among(&best.setting).position(|switch| switch.name == *name);
        let spare = best.setting.keys().filter(|name| !is_needed(runs, best, name));
        let mut settings = Vec::new();
        for name in spare.sorted_by_key(|name| Reverse(cost(name))) {
            settings.push(best.setting.clone());
            settings.last_mut().map(|setting| setting.remove(name));
        }
        let level = Variable::P2pLevel.into_str();
        let wider = with(&best.setting, [(level, "PXB")]);
        let gains = self.direct_pairs(&wider).len() > self.direct_pairs(&best.setting).len();
        if best.setting.contains_key(level) && gains && self.is_safe(&wider) {
            settings.push(wider);
        }
        settings
    }

    /// The variables to try. A level is included only if it takes peer access from some pairs and
    /// leaves it to others.
    fn switches(&self, base: &NcclSetting) -> Vec<(&'static str, &'static str)> {
        let now = self.direct_pairs(base).len();
        let is_worthwhile = |&switch: &(&str, &str)| {
            switch.0 != Variable::P2pLevel.into_str()
                || (1..now).contains(&self.direct_pairs(&with(base, [switch])).len())
        };
        SWITCHES.iter().map(|switch| (switch.name, switch.value)).filter(is_worthwhile).collect()
    }

    fn direct_pairs(&self, setting: &NcclSetting) -> Vec<(&'a Device, &'a Device)> {
        let pairs = self.job.pairs_under(&self.job.settings.under(setting));
        pairs.iter().filter(|pair| pair.may_be_direct()).map(|pair| (pair.from, pair.to)).collect()
    }
}

/// Whether peer access between two GPUs hung, or was not tested because it might hang or a GPU was
/// busy.
fn may_hang(topology: &Topology<'_>, a: &Device, b: &Device) -> bool {
    let both =
        topology.records(a, Memory::Gpu(b.id)).iter().chain(topology.records(b, Memory::Gpu(a.id)));
    both.map(|record| &record.outcome).any(|trial| {
        trial.was_skipped(SkipReason::TooManyHangs)
            || trial.was_skipped(SkipReason::Busy)
            || trial.failures().any(|failure| matches!(failure, Failure::Hang { .. }))
    })
}
