//! What the owner asks of a machine: what it should have, and which findings make a check fail.

use std::str::FromStr;

use super::{Code, Finding, Report, Severity};
use crate::Error;
use crate::snapshot::{FunctionId, Link};

/// Which findings make a check fail.
#[derive(Clone, Default)]
pub(crate) struct Policy {
    /// Whether warnings make the check fail too, and not only faults.
    pub(crate) strict: bool,
    pub(crate) allowed: Vec<Allowance>,
}

/// A finding that the owner accepts: on any device, or on one.
#[derive(Clone)]
pub(crate) struct Allowance {
    pub(crate) code: Code,
    pub(crate) device: Option<String>,
}

impl Policy {
    pub(crate) fn allows(&self, finding: &Finding) -> bool {
        let allowances = || self.allowed.iter().filter(|allowance| allowance.code == finding.code);
        let is_allowed = |&id: &FunctionId| {
            allowances().filter_map(|allowance| allowance.device.as_deref()).any(|name| {
                id.address().is_some_and(|address| name.parse() == Ok(address))
                    || finding.named.iter().any(|device| device.id == id && device.answers_to(name))
            })
        };
        allowances().any(|allowance| allowance.device.is_none())
            || !finding.devices.is_empty() && finding.devices.iter().all(is_allowed)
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
    /// The minimum bus bandwidth of an all-reduce, in GB/s.
    pub(crate) busbw: Option<f64>,
    /// The driver's version, or its first numbers.
    pub(crate) driver: Option<String>,
    pub(crate) gpus: Option<u32>,
    /// RDMA devices of any vendor.
    pub(crate) nics: Option<u32>,
    /// The links that each GPU has up.
    pub(crate) nvlinks: Option<u32>,
    /// The RDMA devices that have a port up.
    pub(crate) ports: Option<u32>,
    /// The minimum PCIe generation and width of each GPU's route to the host.
    pub(crate) pcie: Option<Link>,
    /// The nodes of a fleet.
    pub(crate) nodes: Option<u32>,
    /// The GPUs in each NVLink domain of a fleet.
    pub(crate) domain: Option<u32>,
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
            let (key, value) = (key.trim(), value.trim());
            let count = || value.parse::<u32>().map_err(|_| format!("{value:?} is not a count"));
            let is_repeated = match key {
                "gpus" => expected.gpus.replace(count()?).is_some(),
                "nics" => expected.nics.replace(count()?).is_some(),
                "nvlinks" => expected.nvlinks.replace(count()?).is_some(),
                "ports" => expected.ports.replace(count()?).is_some(),
                "nodes" => expected.nodes.replace(count()?).is_some(),
                "domain" => expected.domain.replace(count()?).is_some(),
                "pcie" => expected.pcie.replace(link(value)?).is_some(),
                "busbw" => expected.busbw.replace(rate(value)?).is_some(),
                "driver" => expected.driver.replace(version(value)?).is_some(),
                _ => {
                    return Err(format!(
                        "{key:?} is not a known key; the keys are gpus, nics, ports, nvlinks, \
                         pcie, busbw, driver, nodes and domain"
                    ));
                }
            };
            if is_repeated {
                return Err(format!("{key} is given twice"));
            }
        }
        Ok(expected)
    }
}

fn rate(text: &str) -> Result<f64, String> {
    let rate = text.parse().ok().filter(|rate: &f64| rate.is_finite() && *rate > 0.0);
    rate.ok_or_else(|| format!("{text:?} is not a rate in GB/s, such as 400"))
}

fn version(text: &str) -> Result<String, String> {
    let is_version = text.split('.').all(|number| number.parse::<u32>().is_ok());
    is_version
        .then(|| text.into())
        .ok_or_else(|| format!("{text:?} is not a version such as 580 or 580.95.05"))
}

fn link(text: &str) -> Result<Link, String> {
    let spelled = text.to_lowercase().replace(' ', "").replace("gen", "Gen").replace('x', " x");
    spelled.parse().map_err(|_| format!("{text:?} is not a PCIe link such as gen5x16"))
}

/// A check's verdict in one word. The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Standing {
    /// Something is broken.
    Failed,
    /// The check could not run, or its file could not be read.
    NotChecked,
    /// Something that was asked for was not done.
    Incomplete,
    /// Nothing failed, but the live test was not asked for.
    Untested,
    /// Everything that was asked for was tested, and nothing failed.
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
}
