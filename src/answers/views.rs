//! The answers that only show a machine: its matrix, its tree, the route between two devices, and
//! its snapshot.

use itertools::Itertools;

use crate::Error;
use crate::answers::drawing::Drawing;
use crate::answers::matrix::{self, Cells, Rows, device_of};
use crate::answers::{Answer, Unknown};
use crate::snapshot::{BusId, Fact, Labels, Matrix, Paste, Row};
use crate::topology::{Device, Route, Topology};
use crate::util::words;
use crate::{Finding, Pair, Report, Severity};

/// The answer of `topo path`: two devices, and the route between them.
pub(crate) struct PathView<'a> {
    pub(crate) topology: &'a Topology<'a>,
    pub(crate) ends: [&'a Device; 2],
    /// There is none if a pasted matrix shows NVLink instead of the PCIe label.
    pub(crate) route: Option<Route<'a>>,
    /// The report of a check of the machine, unless only the route is asked for.
    pub(crate) report: Option<&'a Report>,
}

impl<'a> PathView<'a> {
    /// The two as a pair of GPUs, in the order given.
    pub(crate) fn pair(&self) -> Option<&'a Pair> {
        self.report?.pairs().iter().find(|pair| [pair.from(), pair.to()] == self.ends)
    }

    /// The faults and warnings that concern the route between the two devices.
    pub(crate) fn findings(&self) -> Vec<&'a Finding> {
        let [from, to] = self.ends.map(|end| end.id);
        let hops = self.route.into_iter().flat_map(|route| route.hops());
        let places = hops.flat_map(|hop| [hop.port, Some(hop.function)]).flatten().collect_vec();
        let concerns = |finding: &&Finding| {
            if self.pair().is_some() && !finding.pairs.is_empty() {
                return finding.pairs.contains(&(from, to));
            }
            let is_on_route = finding.ports.is_empty()
                || places.iter().any(|place| finding.ports.contains(place));
            let is_of_other_pairs = !finding.pairs.is_empty() && finding.ports.is_empty();
            is_on_route
                && !is_of_other_pairs
                && (finding.devices.contains(&from) || finding.devices.contains(&to))
        };
        let all = self.report.into_iter().flat_map(Report::findings);
        all.filter(|finding| finding.severity > Severity::Note).filter(concerns).collect()
    }
}

/// The answer of `topo snapshot`, beside the file itself.
pub(crate) struct Recorded<'a>(pub(crate) Topology<'a>);

impl Answer for Drawing<'_> {
    fn unknowns(&self) -> Vec<Unknown> {
        let topology = self.outline.topology;
        let mut unknowns = Unknown::of_machine_and_nvlink(topology);
        let rows = topology.snapshot.paste.known().into_iter().flat_map(|paste| &paste.matrix.rows);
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
            let text = format!("the input does not show the PCIe label of {from} and {to}");
            unknowns.push(Unknown::new("labels", text, self.topology.label(from, to).is_none()));
        }
        unknowns
    }
}

impl Answer for Recorded<'_> {
    fn unknowns(&self) -> Vec<Unknown> {
        // A job's log need not name any GPU.
        if self.0.gpus().is_empty() && self.0.snapshot.runs.is_empty() {
            return vec![Unknown::gap(
                "gpu",
                format!("the snapshot was written, but {}", Error::NoGpu),
            )];
        }
        Unknown::of_machine(&self.0)
    }
}

/// The answer of `topo`: the matrix for people.
pub(crate) struct Overview<'a> {
    topology: &'a Topology<'a>,
    pub(crate) matrix: Matrix,
}

impl<'a> Overview<'a> {
    pub(crate) fn new(topology: &'a Topology<'a>) -> Self {
        let mut matrix = matrix::of(topology, Rows::People, Cells::ByRow);
        // A pair can use the smaller of its two counts of NVLinks.
        for [a, b] in (0..matrix.gpus().count()).array_combinations() {
            let usable = topology.label(&topology.gpus()[a], &topology.gpus()[b]);
            (matrix.labels[a][b], matrix.labels[b][a]) = (usable, usable);
        }
        Self { topology, matrix }
    }

    /// The labels that a cell may have, if the source has too little information to decide.
    pub(crate) fn possible(&self, row: usize, column: usize) -> Option<Labels> {
        if self.matrix.labels[row][column].is_some() {
            return None;
        }
        self.topology.labels(
            device_of(self.topology, &self.matrix, row)?,
            device_of(self.topology, &self.matrix, column)?,
        )
    }

    /// The GPUs that have fewer NVLinks up than their peers, each with its count and theirs.
    pub(crate) fn short_of_links(&self) -> Vec<(&Device, u32, u32)> {
        let links = |a: &Device, b: &Device| Some(self.topology.label_of_row(a, b)?.nvlinks());
        let mut short = Vec::new();
        for gpu in self.topology.gpus() {
            let counts = self
                .topology
                .gpus()
                .iter()
                .filter_map(|peer| links(gpu, peer).zip(links(peer, gpu)));
            let worst =
                counts.filter(|(own, peer)| own < peer).max_by_key(|(own, peer)| peer - own);
            short.extend(worst.map(|(own, peer)| (gpu, own, peer)));
        }
        short
    }
}

impl Answer for Overview<'_> {
    fn unknowns(&self) -> Vec<Unknown> {
        let mut unknowns = Unknown::of_machine(self.topology);
        let has_gaps =
            |row: usize| self.matrix.labels[row].iter().filter(|label| label.is_none()).count() > 1;
        if self.matrix.gpus().any(|(row, _)| has_gaps(row)) {
            unknowns.push(Unknown::gap("labels", "the labels of some pairs are unknown"));
        }
        unknowns
    }
}

impl Unknown {
    /// Like `of_machine`, for an answer that also depends on NVLink.
    pub(crate) fn of_machine_and_nvlink(topology: &Topology<'_>) -> Vec<Self> {
        let mut unknowns = Self::of_machine(topology);
        let is_reported = matches!(topology.snapshot.nvml, Fact::Absent | Fact::Unreadable(_));
        if topology.knows_nvlink() || is_reported {
            return unknowns;
        }
        let has_sysfs = topology.snapshot.origin.has_sysfs();
        if !has_sysfs && topology.gpus().len() > 1 {
            let text =
                "the input has no NVLink information, so the labels show only the PCIe connections";
            unknowns.push(Self::limit("nvlink", text));
        } else if topology.snapshot.nvml.is_not_collected() && has_sysfs {
            let text = "the driver was not queried, so NVLink is unknown and the labels show \
                only the PCIe connections";
            unknowns.push(Self::limit("nvlink", text));
        }
        unknowns
    }
}

impl Matrix {
    /// The rows that are GPUs, with their positions.
    pub(crate) fn gpus(&self) -> impl Iterator<Item = (usize, &Row)> {
        self.rows.iter().enumerate().filter(|(_, row)| row.is_gpu())
    }
}

impl Row {
    pub(crate) fn bus_id(&self) -> Option<BusId> {
        self.function?.address()
    }

    pub(crate) fn is_disk(&self) -> bool {
        self.name.starts_with("NVMe")
    }
}

impl Fact<Paste> {
    /// The matrix, if there is one. It fails with the cause if that is damaged or lacks rows.
    pub(crate) fn whole(&self) -> Result<Option<&Paste>, &str> {
        match self {
            Self::Known(Paste { cut: Some(cut), .. }) => Err(cut),
            Self::Unreadable(error) => Err(&error.reason),
            _ => Ok(self.known()),
        }
    }
}
