//! What the owner asks of a machine: what it should have, and which findings make a check fail.

use std::collections::BTreeSet;
use std::str::FromStr;

use super::{Code, Finding, Report, Severity, summary};
use crate::answers::{Answer, Unknown};

/// The answer of `topo check`: a report, and how it is to be judged and shown.
pub(crate) struct Checked {
    pub(crate) report: Report,
    pub(crate) policy: Policy,
    pub(crate) verbose: bool,
}

impl Checked {
    /// The verdict, in a sentence or two.
    pub(crate) fn summary(&self) -> String {
        summary::of(&self.report, &self.policy)
    }
}

impl Answer for Checked {
    fn found(&self) -> bool {
        self.report.objections(&self.policy).next().is_some()
    }

    fn unknowns(&self) -> Vec<Unknown> {
        self.report.unknowns.clone()
    }
}

/// Which findings make a check fail.
#[derive(Clone, Default)]
pub(crate) struct Policy {
    /// Warnings do, as well as faults.
    pub(crate) strict: bool,
    pub(crate) allowed: BTreeSet<Code>,
}

impl Policy {
    pub(crate) fn allows(&self, finding: &Finding) -> bool {
        self.allowed.contains(&finding.code)
    }

    pub(crate) fn objects_to(&self, finding: &Finding) -> bool {
        let least = if self.strict { Severity::Warning } else { Severity::Fault };
        finding.severity >= least && !self.allows(finding)
    }
}

/// The value of `--expect`: `gpus=8,nics=8,nvlinks=18`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Expectation {
    pub(crate) gpus: Option<u32>,
    /// RDMA devices of any vendor.
    pub(crate) nics: Option<u32>,
    /// The links that each GPU has up.
    pub(crate) nvlinks: Option<u32>,
}

impl FromStr for Expectation {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut expected = Self::default();
        for item in text.split(',') {
            let (key, value) =
                item.split_once('=').ok_or("give counts such as gpus=8,nics=8,nvlinks=18")?;
            let count = match key.trim() {
                "gpus" => &mut expected.gpus,
                "nics" => &mut expected.nics,
                "nvlinks" => &mut expected.nvlinks,
                _ => return Err(format!("{key:?} is none of gpus, nics and nvlinks")),
            };
            let value = value.trim().parse().map_err(|_| format!("{value:?} is not a count"))?;
            if count.replace(value).is_some() {
                return Err(format!("{key} is given twice"));
            }
        }
        Ok(expected)
    }
}
