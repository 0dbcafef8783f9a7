//! The machine's tree, with the findings that are marked in it.

use crate::answers::check::{Code, Pair, Report, Severity};
use crate::topology::{Branch, Node, Outline, Topology};

/// The answer of `topo tree` and `topo graph`.
pub(crate) struct Drawing<'a> {
    pub(crate) outline: Outline<'a>,
    /// The report whose findings are marked in the drawing.
    pub(crate) report: Report,
    /// A note that the machine is an example or a model. A picture is often shared without its
    /// context, so it includes this note.
    pub(crate) provenance: Option<String>,
}

/// Where in a drawing a finding is marked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Spot {
    /// A device, or the switch or host bridge whose ports it concerns.
    Part,
    /// The PCIe link above that.
    Link,
    /// A GPU's NVLinks.
    NvLinks,
}

impl<'a> Drawing<'a> {
    pub(crate) fn new(topology: &'a Topology<'a>, all: bool, provenance: Option<String>) -> Self {
        Self { outline: Outline::new(topology, all), report: Report::new(topology), provenance }
    }

    /// The link that carries a branch's data to the host, such as `Gen4 x16` or `C2C`.
    pub(crate) fn link(&self, branch: &Branch<'_>) -> Option<String> {
        let devices = self.outline.devices_at(branch.node);
        let bypass = devices.first().and_then(|device| self.outline.topology.host_link(device));
        bypass.map(String::from).or_else(|| Some(branch.hop?.link()?.to_string()))
    }

    /// The faults and warnings that concern one branch itself.
    pub(crate) fn marks(&self, branch: &Branch<'_>) -> Vec<(Spot, Code, Severity)> {
        let findings = self.report.findings().iter();
        let mut marks = Vec::new();
        for finding in findings.filter(|finding| finding.severity > Severity::Note) {
            let is_port = |port| finding.ports.contains(&port);
            let is_named =
                matches!(branch.node, Node::Endpoint(id) if finding.devices.contains(&id));
            let (spot, is_here) = match finding.code {
                Code::AcsRedirect => (
                    Spot::Part,
                    branch
                        .below
                        .iter()
                        .any(|below| below.links.first().copied().is_some_and(is_port)),
                ),
                Code::LinkDegraded | Code::NarrowHop => {
                    (Spot::Link, branch.links.iter().copied().any(is_port))
                }
                Code::NvlinkDown => (Spot::NvLinks, is_named),
                // Failed pairs are drawn separately. The findings that are skipped below concern
                // the whole machine.
                code if code.is_of_the_live_test() => {
                    (Spot::Part, is_named && finding.pairs.is_empty())
                }
                Code::IommuTranslating | Code::DriverFailed | Code::NumaUnknown => continue,
                _ => (Spot::Part, is_named),
            };
            if is_here {
                marks.push((spot, finding.code, finding.severity));
            }
        }
        marks
    }

    pub(crate) fn failed_pairs(&self) -> Vec<&Pair> {
        self.report.pairs().iter().filter(|pair| pair.verdict().is_fault()).collect()
    }
}
