//! The matrix of a machine, in each of its views, and as an answer.

use crate::answers::{Answer, Unknown};
use crate::snapshot::{Fact, Label, Labels, Matrix, Row};
use crate::topology::{Affinity, Device, DeviceKind, Topology};

/// Which matrix is wanted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum View {
    /// GPUs and every RDMA NIC.
    People,
    /// The same without NVLink.
    PeoplePcie,
    /// The rows of `People` with the labels of `Smi`, to hold `nvidia-smi`'s against.
    Compared,
    /// `nvidia-smi topo -m`, which leaves out a lost GPU, and counts the NVLinks of the row's GPU.
    Smi,
    /// `-mp`: the same without NVLink.
    SmiPcie,
    /// `-nvme`: GPUs and disks.
    SmiDisks,
    /// `-all`: GPUs, NICs and disks.
    SmiAll,
}

impl View {
    pub(crate) fn of(self, topology: &Topology<'_>) -> Matrix {
        let for_people = matches!(self, Self::People | Self::PeoplePcie | Self::Compared);
        let shown = |device: &&Device| match device.kind {
            _ if for_people => device.kind != DeviceKind::Disk,
            DeviceKind::Gpu => !topology.is_lost(device),
            DeviceKind::Nic => self != Self::SmiDisks && device.in_smi,
            DeviceKind::Disk => matches!(self, Self::SmiDisks | Self::SmiAll),
        };
        let devices: Vec<&Device> = topology.devices().iter().filter(shown).collect();
        let with_nvlink = matches!(self, Self::People | Self::Compared | Self::Smi | Self::SmiAll);
        let label = match self {
            Self::People => Topology::label,
            Self::Compared | Self::Smi | Self::SmiAll => Topology::label_of_row,
            _ => Topology::pcie_label,
        };
        let labels = |a: &&Device| devices.iter().map(|b| label(topology, a, b)).collect();
        let row = |device: &&Device| row(topology, device, for_people || device.is_gpu());
        let mut matrix = Matrix {
            rows: devices.iter().map(row).collect(),
            labels: devices.iter().map(labels).collect(),
            knows_nvlink: with_nvlink && topology.knows_nvlink(),
        };
        if let Some(paste) = topology.paste().known().filter(|_| self != Self::SmiDisks) {
            add_data_direct(&mut matrix, &paste.matrix);
        }
        matrix
    }
}

fn row(topology: &Topology<'_>, device: &Device, with_affinity: bool) -> Row {
    let near = if with_affinity { topology.affinity(device) } else { Affinity::default() };

    Row {
        name: device.to_string(),
        function: Some(device.id),
        description: device.description.clone(),
        cpus: Fact::if_stated(near.cpus),
        numa_nodes: Fact::if_stated(near.memory_nodes),
        gpu_numa_id: if device.is_gpu() {
            topology.own_numa_node(device).clone()
        } else {
            Fact::Absent
        },
        interface: topology.nic(device).and_then(|nic| nic.interface.known().cloned()),
        slot: topology.nic(device).and_then(|nic| nic.slot.known().cloned()),
    }
}

/// Adds the rows that only a pasted matrix has, since they are no part of the graph.
fn add_data_direct(matrix: &mut Matrix, pasted: &Matrix) {
    let extras = pasted.rows.iter().enumerate().filter(|(_, row)| row.is_data_direct());
    for (extra, row) in extras {
        matrix.rows.push(row.clone());
        let label = |own: &Row| {
            let is_same = |other: &Row| {
                other.function == own.function && (own.function.is_some() || other.name == own.name)
            };
            pasted.labels[extra][pasted.rows.iter().position(is_same)?]
        };
        let labels: Vec<Option<Label>> = matrix.rows.iter().map(label).collect();
        matrix.labels.iter_mut().zip(&labels).for_each(|(cells, &label)| cells.push(label));
        matrix.labels.push(labels);
    }
}

/// The answer of `topo`: the matrix for people.
pub(crate) struct Overview<'a> {
    topology: &'a Topology<'a>,
    pub(crate) matrix: Matrix,
}

impl<'a> Overview<'a> {
    pub(crate) fn new(topology: &'a Topology<'a>) -> Self {
        Self { topology, matrix: View::People.of(topology) }
    }

    /// The labels that a cell may have, where the source leaves several open.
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

/// The device of a row in a view for people, whose rows are the graph's first devices.
pub(super) fn device_of<'a>(
    topology: &'a Topology<'_>,
    matrix: &Matrix,
    row: usize,
) -> Option<&'a Device> {
    topology.devices().get(row).filter(|device| Some(device.id) == matrix.rows[row].function)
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
