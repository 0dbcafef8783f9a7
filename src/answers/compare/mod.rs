//! Compares `nvidia-smi`'s matrix with ours, cell by cell.

mod excuses;

use std::collections::BTreeSet;

use crate::answers::matrix::{self, Cells, Rows, device_of};
use crate::answers::{Answer, Unknown};
use crate::snapshot::{Fact, IdSet, Matrix, Paste, Row};
use crate::topology::{Device, Topology};
use crate::util::words;

/// One thing on which the two disagree.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mismatch {
    pub(crate) cell: Cell,
    pub(crate) theirs: String,
    pub(crate) ours: String,
    /// The known mistake of `nvidia-smi` that explains the difference on this machine.
    pub(crate) known_cause: Option<&'static str>,
}

/// Where a mismatch is. The numbers are rows of our matrix.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cell {
    /// A device that only one side lists.
    Presence(String),
    Label(usize, usize),
    Affinity(usize, &'static str),
}

/// A machine compared with the output of `nvidia-smi topo -m` or `-mp`, as in `topo compare`.
///
/// ```
/// use gpu_topo::{Comparison, Snapshot, Topology};
///
/// let snapshot = Snapshot::example("two-io-hubs")?;
/// let topology = Topology::new(&snapshot)?;
/// let text = gpu_topo::smi_matrix(&topology);
/// assert!(Comparison::of_text(&topology, &text)?.agrees());
///
/// let comparison = Comparison::of_text(&topology, &text.replace("\tPHB", "\tPIX"))?;
/// let first = comparison.differences().next().unwrap();
/// assert_eq!(first, "GPU0 to GPU1: nvidia-smi says PIX, topo says PHB.");
/// # Ok::<(), gpu_topo::Error>(())
/// ```
pub struct Comparison<'a> {
    pub(crate) ours: Matrix,
    /// The same rows, without NVLink.
    ours_pcie: Matrix,
    pub(crate) topology: &'a Topology<'a>,
    /// Whether known mistakes of `nvidia-smi` make the comparison fail too.
    strict: bool,
    pub(crate) compared: usize,
    /// How many cells of `nvidia-smi` we have no value for.
    pub(crate) not_compared: usize,
    /// A difference that appears in both `-m` and `-mp` is listed once.
    pub(crate) differences: BTreeSet<Mismatch>,
}

impl<'a> Comparison<'a> {
    pub(crate) fn new(topology: &'a Topology<'a>, strict: bool) -> Self {
        Self {
            ours: matrix::of(topology, Rows::People, Cells::ByRow),
            ours_pcie: matrix::of(topology, Rows::People, Cells::Pcie),
            topology,
            strict,
            compared: 0,
            not_compared: 0,
            differences: BTreeSet::new(),
        }
    }

    /// Whether every cell could be compared, and all differences are known mistakes of
    /// `nvidia-smi`.
    pub fn agrees(&self) -> bool {
        !self.found() && self.unknowns().iter().all(|unknown| !unknown.is_gap())
    }

    /// The result, in two sentences.
    pub fn summary(&self) -> String {
        let (failures, all) = (self.failures(), self.differences.len());
        let verdict = match (failures, all) {
            (0, 0) => "nvidia-smi agrees".into(),
            (0, _) => {
                format!("nvidia-smi agrees, except for {}", words::count(all, "known difference"))
            }
            _ => format!("nvidia-smi differs in {}", words::count(failures, "place")),
        };
        let why = if self.ours.knows_nvlink {
            ""
        } else {
            ", because NVLink and GPU NUMA IDs can only be read through NVML"
        };
        let rest = match self.not_compared {
            0 => "0 could not be compared".into(),
            count => format!("{count} could not be compared{why}"),
        };
        format!("{verdict}. {} compared; {rest}.", words::count(self.compared, "cell"))
    }

    /// A sentence for each difference that makes the comparison fail.
    pub fn differences(&self) -> impl Iterator<Item = String> {
        let failures = self.differences.iter().filter(|difference| self.fails(difference));
        failures.map(|difference| format!("{}: {}", self.title(difference), difference.values()))
    }

    pub(crate) fn title(&self, difference: &Mismatch) -> String {
        let name = |row: usize| self.ours.rows[row].title();
        match &difference.cell {
            Cell::Presence(name) => name.clone(),
            Cell::Label(a, b) => format!("{} to {}", name(*a), name(*b)),
            Cell::Affinity(gpu, column) => format!("{column} of {}", name(*gpu)),
        }
    }

    pub(crate) fn fails(&self, difference: &Mismatch) -> bool {
        self.strict || difference.known_cause.is_none()
    }

    pub(crate) fn failures(&self) -> usize {
        self.differences.iter().filter(|difference| self.fails(difference)).count()
    }

    pub(crate) fn add(&mut self, paste: &Paste) {
        let theirs = &paste.matrix.rows;
        let ours = self.pair_up(theirs);
        let gpu_memory: IdSet = theirs.iter().filter_map(|row| row.gpu_numa_id.get()).collect();
        for (a, row) in theirs.iter().enumerate() {
            if let Some(gpu) = ours[a]
                && row.is_gpu()
            {
                self.add_affinities(row, gpu, &gpu_memory);
            }
            for (b, other) in theirs.iter().enumerate().filter(|&(b, _)| b != a) {
                match ours[a].zip(ours[b]) {
                    Some(pair) => self.add_label(paste, (a, b), pair),
                    None if row.is_data_direct() || other.is_data_direct() => {
                        self.not_compared += 1
                    }
                    None => {}
                }
            }
        }
    }

    /// Finds our row for each of theirs, and notes those that one side lacks. NICs are matched by
    /// name, and by number only where a legend is missing.
    fn pair_up(&mut self, theirs: &[Row]) -> Vec<Option<usize>> {
        // Another tool's file may lack NICs, or list them in another order.
        let origin = &self.topology.snapshot.origin;
        let knows_nics = self.topology.snapshot.nics.is_settled() && origin.has_sysfs()
            || origin.inferred.is_some();
        let same = |a: &Row, b: &Row| match (&a.description, &b.description) {
            (Some(first), Some(second)) if !a.is_gpu() => {
                first == second && a.is_data_direct() == b.is_data_direct()
            }
            _ => a.name == b.name && (a.is_gpu() || knows_nics),
        };
        let find = |row: &Row| self.ours.rows.iter().position(|ours| same(ours, row));
        let found: Vec<Option<usize>> = theirs.iter().map(find).collect();

        let only_theirs =
            theirs.iter().zip(&found).filter(|(row, ours)| ours.is_none() && !row.is_data_direct());
        let only_theirs = only_theirs.map(|(row, _)| (row, "listed", "not found"));
        let only_ours = (0..self.ours.rows.len())
            .filter(|&row| !self.is_left_out(row) && !found.contains(&Some(row)));
        let only_ours: Vec<_> =
            only_ours.map(|row| (&self.ours.rows[row], "not listed", "found")).collect();
        for (row, theirs, ours) in only_theirs.chain(only_ours) {
            if !row.is_gpu() && !knows_nics {
                continue;
            }
            let name = row.title();
            let cell = Cell::Presence(name.into());
            self.differences.insert(Mismatch {
                cell,
                theirs: theirs.into(),
                ours: ours.into(),
                known_cause: None,
            });
        }
        found
    }

    fn add_label(&mut self, paste: &Paste, (a, b): (usize, usize), (from, to): (usize, usize)) {
        let matrix = if paste.matrix.knows_nvlink { &self.ours } else { &self.ours_pcie };
        let theirs =
            paste.matrix.labels[a][b].filter(|label| matrix.knows_nvlink || !label.is_nvlink());
        let Some((theirs, ours)) = theirs.zip(matrix.labels[from][to]) else {
            self.not_compared += 1;
            return;
        };
        self.compared += 1;
        if theirs == ours {
            return;
        }
        // A pair whose two cells differ in the same way is one difference.
        let mirrored =
            paste.matrix.labels[b][a] == Some(theirs) && matrix.labels[to][from] == Some(ours);
        let (row, column) = if mirrored { (from.min(to), from.max(to)) } else { (from, to) };
        let pair = self.device(row).zip(self.device(column));
        let known_cause = excuses::find(self.topology, paste, pair, theirs, ours);
        let (cell, theirs, ours) = (Cell::Label(row, column), theirs.to_string(), ours.to_string());
        self.differences.insert(Mismatch { cell, theirs, ours, known_cause });
    }

    /// The device of one of our rows.
    pub(crate) fn device(&self, row: usize) -> Option<&'a Device> {
        device_of(self.topology, &self.ours, row)
    }

    /// Whether `nvidia-smi` is right to leave out one of our rows.
    fn is_left_out(&self, row: usize) -> bool {
        self.device(row)
            .is_some_and(|device| !device.in_smi || self.topology.state(device).is_lost())
    }

    fn add_affinities(&mut self, theirs: &Row, gpu: usize, gpu_memory: &IdSet) {
        let ours = &self.ours.rows[gpu];
        let single = |id: &Fact<u32>| match id {
            Fact::Absent => Some(IdSet::default()),
            id => id.get().map(|id| [id].into_iter().collect()),
        };
        // Without NVML, only the output of `nvidia-smi` shows which NUMA nodes are the GPUs' own
        // memory.
        let own_memory = if self.ours.knows_nvlink { &IdSet::default() } else { gpu_memory };
        let nodes = ours.numa_nodes.known().map(|nodes| nodes.without(own_memory));
        let cells = [
            ("CPU Affinity", theirs.cpus.known().cloned(), ours.cpus.known().cloned()),
            ("NUMA Affinity", theirs.numa_nodes.known().cloned(), nodes),
            ("GPU NUMA ID", single(&theirs.gpu_numa_id), single(&ours.gpu_numa_id)),
        ];
        for (column, theirs, ours) in cells {
            let Some(theirs) = theirs else { continue };
            let Some(ours) = ours else {
                self.not_compared += usize::from(!theirs.is_empty());
                continue;
            };
            self.compared += 1;
            if theirs != ours && theirs != ours.clipped() {
                let [theirs, ours] = [theirs, ours]
                    .map(|list| if list.is_empty() { "N/A".into() } else { list.to_string() });
                self.differences.insert(Mismatch {
                    cell: Cell::Affinity(gpu, column),
                    theirs,
                    ours,
                    known_cause: None,
                });
            }
        }
    }
}

impl Answer for Comparison<'_> {
    fn found(&self) -> bool {
        self.failures() > 0
    }

    fn unknowns(&self) -> Vec<Unknown> {
        let mut unknowns = Unknown::of_machine(self.topology);
        if self.not_compared > 0 {
            let cells = words::count(self.not_compared, "cell");
            unknowns.push(Unknown::gap("cells", format!("{cells} could not be compared")));
        }
        unknowns
    }
}

impl Mismatch {
    pub(crate) fn values(&self) -> String {
        match self.cell {
            Cell::Presence(_) => {
                format!("{} by nvidia-smi, but {} by topo.", self.theirs, self.ours)
            }
            _ => format!("nvidia-smi says {}, topo says {}.", self.theirs, self.ours),
        }
    }
}
