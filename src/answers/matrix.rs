//! The matrix of a machine, in each of its views.

use crate::snapshot::{Fact, IdSet, Label, Matrix, Paste, Row};
use crate::topology::{Affinity, Device, DeviceKind, Topology};

/// Which devices a matrix has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rows {
    /// GPUs and every RDMA NIC.
    People,
    /// The rows of `nvidia-smi`, which leaves out lost GPUs and other vendors' NICs.
    Smi { nics: bool, disks: bool },
}

/// What the cells of a matrix show.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cells {
    /// NVLinks as `nvidia-smi` counts them: those of the row's GPU.
    ByRow,
    Pcie,
}

pub(crate) fn of(topology: &Topology<'_>, rows: Rows, cells: Cells) -> Matrix {
    let shown = |device: &&Device| match (rows, device.kind) {
        (Rows::People, kind) => kind != DeviceKind::Disk,
        (_, DeviceKind::Gpu) => !topology.state(device).is_lost(),
        (Rows::Smi { nics, .. }, DeviceKind::Nic) => nics && device.in_smi,
        (Rows::Smi { disks, .. }, DeviceKind::Disk) => disks,
    };
    let devices: Vec<&Device> = topology.devices().iter().filter(shown).collect();
    let label = if cells == Cells::Pcie { Topology::pcie_label } else { Topology::label_of_row };
    let labels = |a: &&Device| devices.iter().map(|b| label(topology, a, b)).collect();
    let row = |device: &&Device| row(topology, device, rows == Rows::People || device.is_gpu());
    let mut matrix = Matrix {
        rows: devices.iter().map(row).collect(),
        labels: devices.iter().map(labels).collect(),
        knows_nvlink: cells != Cells::Pcie && topology.knows_nvlink(),
    };
    if let Some(paste) = topology.snapshot.paste.known()
        && !matches!(rows, Rows::Smi { nics: false, .. })
    {
        add_data_direct(&mut matrix, &paste.matrix);
    }
    matrix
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
            topology.state(device).numa_node.clone()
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

/// The device of a row in a view for people, whose rows are the graph's first devices.
pub(super) fn device_of<'a>(
    topology: &'a Topology<'_>,
    matrix: &Matrix,
    row: usize,
) -> Option<&'a Device> {
    topology.devices().get(row).filter(|device| Some(device.id) == matrix.rows[row].function)
}

/// The pasted matrix, which `-m` prints unchanged. There is none if topo has read the machine
/// itself.
pub(crate) fn pasted<'a>(topology: &Topology<'a>) -> &'a Fact<Paste> {
    if topology.snapshot.origin.has_sysfs() {
        &Fact::NotCollected
    } else {
        &topology.snapshot.paste
    }
}

/// The matrix of `-m` or `-mp` with its affinity lists clipped, and the GPUs whose lists became
/// shorter.
pub(crate) fn as_printed(topology: &Topology<'_>, cells: Cells) -> (Matrix, Vec<usize>) {
    if let (Cells::ByRow, Some(paste)) = (cells, pasted(topology).known()) {
        return (paste.matrix.clone(), Vec::new());
    }
    let (mut matrix, mut clipped) =
        (of(topology, Rows::Smi { nics: true, disks: false }, cells), Vec::new());
    for row in matrix.rows.iter_mut().filter(|row| row.is_gpu()) {
        let number = row.gpu_number();
        for list in [&mut row.cpus, &mut row.numa_nodes].into_iter().filter_map(Fact::known_mut) {
            if clip(topology, list) {
                clipped.extend(number);
            }
        }
    }
    (matrix, clipped)
}

/// Clips a list as `nvidia-smi` does, and says whether that lost anything. A pasted list has
/// been clipped once already, by the rule of its own driver.
pub(super) fn clip(topology: &Topology<'_>, list: &mut IdSet) -> bool {
    if topology.snapshot.origin.inferred.is_some() {
        return false;
    }
    let clipped = list.clipped();
    std::mem::replace(list, clipped) != *list
}
