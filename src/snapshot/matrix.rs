//! The matrix as plain data. It comes from a topology, or from `nvidia-smi`'s text.

use serde::{Deserialize, Serialize};

use super::{Fact, FunctionId, IdSet, Label};

/// A matrix that was read from text, cell by cell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Paste {
    pub(crate) matrix: Matrix,
    /// Whether the text is from an old driver that has no `NODE` label.
    pub(crate) predates_node: bool,
    /// Says where the text ends, if it is cut off below the GPU rows. The labels between NICs are
    /// then missing.
    pub(crate) cut: Option<String>,
    /// Describes cells that no PCIe tree can produce together. The devices then have no known
    /// position in the tree.
    pub(crate) conflict: Option<String>,
}

/// Devices, and the label of each pair.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Matrix {
    pub(crate) rows: Vec<Row>,
    /// The labels, row by row. A label is null on the diagonal, and where it is unknown.
    pub(crate) labels: Vec<Vec<Option<Label>>>,
    /// Whether a PCIe label means that the pair has no NVLink.
    pub(crate) knows_nvlink: bool,
}

/// One device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Row {
    /// Such as `GPU0` or `NIC1`.
    pub(crate) name: String,
    /// The device's PCI function. A Data Direct row has none.
    pub(crate) function: Option<FunctionId>,
    /// A GPU's model, or the name in the legend.
    pub(crate) description: Option<String>,
    pub(crate) cpus: Fact<IdSet>,
    pub(crate) numa_nodes: Fact<IdSet>,
    /// The node that is the GPU's own memory.
    pub(crate) gpu_numa_id: Fact<u32>,
    /// A NIC's network interface and slot, for the legend of `-nic`.
    #[serde(skip)]
    pub(crate) interface: Option<String>,
    #[serde(skip)]
    pub(crate) slot: Option<String>,
}

impl Matrix {
    /// A pair's PCIe label, unless NVLink hides it in both rows.
    pub(crate) fn pcie_label(&self, a: usize, b: usize) -> Option<Label> {
        [self.labels[a][b], self.labels[b][a]]
            .into_iter()
            .flatten()
            .find(|label| !label.is_nvlink())
    }

    /// A cell as text: the label, `X` on the diagonal, and `?` where it is unknown.
    pub(crate) fn cell(&self, row: usize, column: usize) -> String {
        let unknown = || if row == column { "X" } else { "?" }.into();
        self.labels[row][column].map_or_else(unknown, |label| label.to_string())
    }
}

impl Row {
    /// A NIC's second, DMA-only function. No other source says which NIC it belongs to.
    pub(crate) fn is_data_direct(&self) -> bool {
        self.name.starts_with("DD")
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

    /// A GPU's index, which is not its place in the matrix once an earlier GPU is lost.
    pub(crate) fn gpu_number(&self) -> Option<usize> {
        self.name.strip_prefix("GPU")?.parse().ok()
    }
}
