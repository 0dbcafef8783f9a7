//! The answer of `topo check`: a report, the policy that judges it, and the figures for monitoring.

use std::time::SystemTime;

use super::{Code, Finding, Fix, Policy, Remedy, Report, Standing};
use crate::answers::{Answer, Unknown};
use crate::snapshot::Port;
use crate::topology::{Device, Hop, Topology};

pub(crate) struct Checked<'a> {
    pub(crate) topology: &'a Topology<'a>,
    pub(crate) report: Report,
    pub(crate) policy: Policy,
    pub(crate) verbose: bool,
}

/// The links of a GPU or a NIC, as far as they are known.
pub(crate) struct DeviceLinks {
    pub(crate) device: Device,
    pub(crate) lanes: Option<u8>,
    /// The most lanes that both ends of its link support.
    pub(crate) most_lanes: Option<u8>,
    /// The bandwidth of the slowest link between the device and the host.
    pub(crate) route_gb_per_s: Option<f64>,
    pub(crate) nvlinks_up: Option<u32>,
    pub(crate) port: Option<Port>,
}

/// A check that could not run. It replaces the previous result, so that monitoring does not keep
/// showing an old pass.
pub(crate) struct NotChecked {
    pub(crate) cause: String,
    pub(crate) tried: SystemTime,
}

impl Checked<'_> {
    pub(crate) fn standing(&self) -> Standing {
        Standing::of(&self.report, &self.policy)
    }

    /// The verdict, in a sentence or two.
    pub(crate) fn summary(&self) -> String {
        super::summary::of(&self.report, &self.policy)
    }

    /// The steps to take first, in order. It is empty if no finding needs action.
    pub(crate) fn first_steps(&self) -> Vec<&Fix> {
        let needs_action = |finding: &&Finding| {
            self.policy.objects_to(finding)
                || finding.likely_cause
                || matches!(finding.code, Code::DriverFailed | Code::MulticastFails)
        };
        // Only root can read ACS, so a user who sees that finding can also apply its fix, except in
        // a container.
        let may_change_the_host = !self.topology.snapshot.host.container;
        let urgency = |&(finding, fix): &(&Finding, &Fix)| match fix.remedy {
            Remedy::Lasting | Remedy::Now if finding.code == Code::NcclFails => Some(0),
            Remedy::Now if finding.likely_cause && may_change_the_host => Some(1),
            Remedy::Workaround if fix.command.is_some() => Some(2),
            Remedy::Now => Some(3),
            Remedy::Lasting => Some(4),
            Remedy::Workaround | Remedy::Next => Some(5),
            Remedy::First | Remedy::NowWithCare | Remedy::Suspect => None,
        };
        let findings = self.report.findings().iter().filter(needs_action);
        let highest_severity = findings.clone().map(Finding::severity).max();
        let findings = findings
            .filter(|finding| finding.likely_cause || Some(finding.severity) == highest_severity);
        let fixes =
            findings.flat_map(|finding| finding.advice.iter().map(move |fix| (finding, fix)));
        let best = fixes.filter(|one| urgency(one).is_some()).min_by_key(urgency);
        let Some((finding, fix)) = best else { return Vec::new() };
        // A workaround changes nothing on the machine, so nothing has to come before it.
        let is_before =
            |step: &&Fix| step.remedy == Remedy::First && fix.remedy < Remedy::Workaround;
        finding.advice.iter().filter(is_before).chain([fix]).collect()
    }

    pub(crate) fn links(&self) -> Vec<DeviceLinks> {
        let devices = self.topology.selected_gpus().chain(self.topology.nics());
        devices.map(|device| DeviceLinks::new(self.topology, device)).collect()
    }
}

impl DeviceLinks {
    fn new(topology: &Topology<'_>, device: &Device) -> Self {
        let mut hops = topology.hops_above(device.id);
        if topology.bypasses_pcie(device) {
            hops.clear();
        }
        let own = hops.last().copied();
        Self {
            device: device.clone(),
            lanes: own.and_then(Hop::link).map(|link| link.width),
            most_lanes: own.and_then(Hop::capable).map(|link| link.width),
            route_gb_per_s: Hop::narrowest(hops.into_iter()).and_then(Hop::gb_per_s),
            nvlinks_up: topology.nvlinks_up(device),
            port: topology.port(device).get(),
        }
    }
}

impl Answer for Checked<'_> {
    fn found(&self) -> bool {
        self.report.objections(&self.policy).next().is_some()
    }

    fn unknowns(&self) -> Vec<Unknown> {
        self.report.unknowns.clone()
    }
}

impl Answer for NotChecked {
    fn unknowns(&self) -> Vec<Unknown> {
        vec![Unknown::gap("check", &self.cause)]
    }
}

/// When the snapshot was taken. For a saved file, that is in the past.
pub(crate) fn taken(topology: &Topology<'_>) -> Option<SystemTime> {
    humantime::parse_rfc3339(topology.snapshot.origin.taken.known()?).ok()
}

impl Standing {
    pub(crate) const ALL: [Self; 5] =
        [Self::Failed, Self::NotChecked, Self::Incomplete, Self::Untested, Self::Passed];
}
