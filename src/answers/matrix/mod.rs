//! The matrix as plain data. It comes from a topology, or from `nvidia-smi`'s text.

mod machine;

pub(crate) use machine::{Machine, Overview};

use crate::answers::Unknown;
use crate::snapshot::{BusId, Fact, IdSet};
use crate::topology::{Affinity, Device, DeviceKind, Label, Topology};

/// Devices, and the label of each pair.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Matrix {
    pub(crate) rows: Vec<Row>,
    /// Row by row. There is none on the diagonal, or where the label is unknown.
    pub(crate) labels: Vec<Vec<Option<Label>>>,
    /// Whether a PCIe label means that the pair has no NVLink.
    pub(crate) knows_nvlink: bool,
}

/// One device.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Row {
    /// Such as `GPU0` or `NIC1`.
    pub(crate) name: String,
    pub(crate) bus_id: Option<BusId>,
    /// A GPU's model, or the name in the legend.
    pub(crate) description: Option<String>,
    pub(crate) cpus: Fact<IdSet>,
    pub(crate) numa_nodes: Fact<IdSet>,
    /// The node that is the GPU's own memory.
    pub(crate) gpu_numa_id: Fact<u32>,
    /// A NIC's network interface and slot, for the legend of `-nic`.
    pub(crate) interface: Option<String>,
    pub(crate) slot: Option<String>,
    /// A NIC that `nvidia-smi` leaves out.
    pub(crate) foreign: bool,
}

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

impl Matrix {
    pub(crate) fn new(topology: &Topology<'_>, view: View) -> Self {
        let for_people = matches!(view, View::People | View::PeoplePcie | View::Compared);
        let shown = |device: &&Device| match device.kind {
            _ if for_people => device.kind != DeviceKind::Disk,
            DeviceKind::Gpu => !topology.is_lost(device),
            DeviceKind::Nic => view != View::SmiDisks && device.in_smi,
            DeviceKind::Disk => matches!(view, View::SmiDisks | View::SmiAll),
        };
        let devices: Vec<&Device> = topology.devices().iter().filter(shown).collect();
        let with_nvlink = matches!(view, View::People | View::Compared | View::Smi | View::SmiAll);
        let label = match view {
            View::People => Topology::label,
            View::Compared | View::Smi | View::SmiAll => Topology::label_of_row,
            _ => Topology::pcie_label,
        };
        let labels = |a: &&Device| devices.iter().map(|b| label(topology, a, b)).collect();
        Self {
            rows: devices
                .iter()
                .map(|device| Row::new(topology, device, for_people || device.is_gpu()))
                .collect(),
            labels: devices.iter().map(labels).collect(),
            knows_nvlink: with_nvlink && topology.knows_nvlink(),
        }
    }

    /// A pasted matrix without NVLink. Where that hid the PCIe label, the label is unknown.
    pub(crate) fn without_nvlink(&self) -> Self {
        // Where one end has no link up, its row shows the PCIe label.
        let usable = self.as_pairs_can_use_it().labels;
        let row = |row: &Vec<Option<Label>>| {
            row.iter().map(|label| label.filter(|l| !l.is_nvlink())).collect()
        };
        Self {
            rows: self.rows.clone(),
            labels: usable.iter().map(row).collect(),
            knows_nvlink: false,
        }
    }

    /// A pasted matrix with the NVLinks that each pair can use: the smaller count of its two rows.
    fn as_pairs_can_use_it(&self) -> Self {
        let mut matrix = self.clone();
        for (a, row) in matrix.labels.iter_mut().enumerate() {
            for (b, label) in row.iter_mut().enumerate() {
                *label = self.labels[a][b].min(self.labels[b][a]);
            }
        }
        matrix
    }

    /// The rows that are GPUs, with their positions.
    pub(crate) fn gpus(&self) -> impl Iterator<Item = (usize, &Row)> {
        self.rows.iter().enumerate().filter(|(_, row)| row.is_gpu())
    }

    /// Whether some pair's label is unknown.
    pub(crate) fn has_gaps(&self) -> bool {
        self.labels.iter().flatten().filter(|label| label.is_none()).count() > self.rows.len()
    }

    /// What a matrix with gaps in its GPUs' rows could not tell.
    pub(crate) fn unknown_labels(&self) -> Option<Unknown> {
        let has_gaps =
            |row: usize| self.labels[row].iter().filter(|label| label.is_none()).count() > 1;
        let has_gaps = self.gpus().any(|(row, _)| has_gaps(row));
        has_gaps.then(|| Unknown::gap("labels", "the labels of some pairs are unknown"))
    }

    /// A cell as text: the label, `X` on the diagonal, and `?` where it is unknown.
    pub(crate) fn cell(&self, row: usize, column: usize) -> String {
        let unknown = || if row == column { "X" } else { "?" }.into();
        self.labels[row][column].map_or_else(unknown, |label| label.to_string())
    }
}

impl Row {
    fn new(topology: &Topology<'_>, device: &Device, with_affinity: bool) -> Self {
        let near = if with_affinity { topology.affinity(device) } else { Affinity::default() };
        let list = |list: Option<IdSet>| list.map_or(Fact::NotCollected, Fact::Known);
        Self {
            name: device.to_string(),
            bus_id: device.bus_id(),
            description: device.description.clone(),
            cpus: list(near.cpus),
            numa_nodes: list(near.memory_nodes),
            gpu_numa_id: match topology.gpu(device) {
                Some(gpu) => gpu.numa_node.clone(),
                None if device.is_gpu() => Fact::NotCollected,
                None => Fact::Absent,
            },
            interface: topology.nic(device).and_then(|nic| nic.interface.known().cloned()),
            slot: topology.nic(device).and_then(|nic| nic.slot.known().cloned()),
            foreign: !device.in_smi,
        }
    }

    pub(crate) fn is_gpu(&self) -> bool {
        self.name.starts_with("GPU")
    }

    /// A GPU's name, or the name in the legend of any other device.
    pub(crate) fn title(&self) -> &str {
        match &self.description {
            Some(name) if !self.is_gpu() => name,
            _ => &self.name,
        }
    }

    pub(crate) fn is_disk(&self) -> bool {
        self.name.starts_with("NVMe")
    }

    /// A GPU's index, which is not its place in the matrix once an earlier GPU is lost.
    pub(crate) fn gpu_number(&self) -> Option<usize> {
        self.name.strip_prefix("GPU")?.parse().ok()
    }
}
