//! The answers that only show a machine: its tree, the way between two devices, and its snapshot.

use crate::Error;
use crate::answers::check::{Code, Pair, Report, Severity};
use crate::answers::{Answer, Unknown};
use crate::topology::{Branch, Device, Node, Outline, Route, Topology};
use crate::util::words;

/// The answer of `topo tree` and `topo graph`.
pub(crate) struct Drawing<'a> {
    pub(crate) outline: Outline<'a>,
    /// What is marked in it.
    pub(crate) report: Option<Report>,
    /// Whether the machine is an example or a model. A picture travels alone, so it says that.
    pub(crate) provenance: Option<String>,
}

/// The answer of `topo path`: two devices, and what lies between them.
pub(crate) struct PathView<'a> {
    pub(crate) topology: &'a Topology<'a>,
    pub(crate) ends: [&'a Device; 2],
    /// There is none where NVLink hid the PCIe label in a matrix.
    pub(crate) route: Option<Route<'a>>,
}

/// The answer of `topo snapshot`, beside the file itself.
pub(crate) struct Recorded<'a>(pub(crate) Topology<'a>);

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

impl Drawing<'_> {
    /// The faults and warnings that concern one branch itself.
    pub(crate) fn marks(&self, branch: &Branch<'_>) -> Vec<(Spot, Code, Severity)> {
        let findings = self.report.iter().flat_map(Report::findings);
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
                // Failed pairs are drawn as such, and the others concern the whole machine.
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
        let pairs = self.report.iter().flat_map(Report::pairs);
        pairs.filter(|pair| pair.verdict().is_fault()).collect()
    }
}

impl Answer for Drawing<'_> {
    fn unknowns(&self) -> Vec<Unknown> {
        let topology = self.outline.topology;
        let mut unknowns = Unknown::of_machine_and_nvlink(topology);
        let rows = topology.paste().known().into_iter().flat_map(|paste| &paste.matrix.rows);
        let rows = words::some(rows.filter(|row| row.is_data_direct()).map(|row| &row.name), 4);
        if !rows.is_empty() {
            unknowns.push(Unknown::limit("place", format!("the tree leaves out the rows {rows}")));
        }
        unknowns
    }
}

impl Answer for PathView<'_> {
    fn unknowns(&self) -> Vec<Unknown> {
        let [from, to] = self.ends;
        let mut unknowns = if from.is_gpu() && to.is_gpu() {
            Unknown::of_machine_and_nvlink(self.topology)
        } else {
            Unknown::of_machine(self.topology)
        };
        if self.topology.pcie_label(from, to).is_none() {
            unknowns.push(Unknown {
                topic: "labels",
                text: format!("the source does not tell the PCIe label of {from} and {to}"),
                incomplete: self.topology.label(from, to).is_none(),
            });
        }
        unknowns
    }
}

impl Answer for Recorded<'_> {
    fn unknowns(&self) -> Vec<Unknown> {
        if self.0.gpus().is_empty() {
            return vec![Unknown::gap(
                "gpu",
                format!("the snapshot was written, but {}", Error::NoGpu),
            )];
        }
        Unknown::of_machine(&self.0)
    }
}
