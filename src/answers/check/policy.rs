//! How a report is judged: which findings make a check fail.

use std::collections::BTreeSet;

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
