//! What the owner asks of a machine: what it should have, and which findings make a check fail.

use std::collections::BTreeSet;
use std::str::FromStr;

use super::{Code, Finding, Report, Severity};
use crate::Error;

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

/// What a machine should have, as `--expect` states it.
///
/// ```
/// use gpu_topo::{Report, Snapshot, Topology};
///
/// let snapshot = Snapshot::example("cube-mesh")?;
/// let report = Report::expecting(&Topology::new(&snapshot)?, &"gpus=16".parse()?);
/// assert_eq!(report.findings()[0].code(), "not-as-expected");
/// # Ok::<(), gpu_topo::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Expectation {
    pub(crate) gpus: Option<u32>,
    /// RDMA devices of any vendor.
    pub(crate) nics: Option<u32>,
    /// The links that each GPU has up.
    pub(crate) nvlinks: Option<u32>,
}

impl FromStr for Expectation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).map_err(Error::BadInput)
    }
}

impl Expectation {
    fn parse(text: &str) -> Result<Self, String> {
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

/// A check's verdict in one word. The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Standing {
    /// Something is broken.
    Failed,
    /// The check could not run, or its file could not be read.
    NotChecked,
    /// Something that was asked for was not done.
    Incomplete,
    /// Nothing fails it, and the live test was not asked for.
    Untested,
    /// All that was asked for was tested, and nothing fails it.
    Passed,
}

impl Standing {
    pub(crate) fn of(report: &Report, policy: &Policy) -> Self {
        if report.objections(policy).next().is_some() {
            Self::Failed
        } else if !report.is_complete() {
            Self::Incomplete
        } else if report.live {
            Self::Passed
        } else {
            Self::Untested
        }
    }

    /// Its stable name.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::NotChecked => "not-checked",
            Self::Incomplete => "incomplete",
            Self::Untested => "untested",
            Self::Passed => "passed",
        }
    }
}
