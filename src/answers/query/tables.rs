//! The tables, and the lists that `nvidia-smi` clips.

use super::{Replies, Reply, Table};
use crate::answers::Unknown;
use crate::answers::matrix::{Machine, Matrix, Row, View};
use crate::import::matrix::clip;
use crate::snapshot::{Fact, IdSet};
use crate::util::words;

impl Replies<'_> {
    pub(super) fn table(&mut self, table: Table) -> Result<Reply, String> {
        let mut matrix = match table {
            Table::Matrix | Table::Gpus => self.machine.matrix(View::Smi),
            Table::Pcie | Table::Nics | Table::Affinities => self.machine.matrix(View::SmiPcie),
            Table::Disks => Matrix::new(self.topology()?, View::SmiDisks),
            Table::All => self.machine.matrix(View::SmiAll),
        };
        if matches!(table, Table::Matrix | Table::Pcie) {
            self.clip_affinities(&mut matrix);
        }
        let lacks = |column: fn(&Row) -> bool| {
            let columns = || matrix.rows.iter().enumerate().filter(|(_, row)| column(row));
            matrix
                .gpus()
                .any(|(a, _)| columns().any(|(b, _)| a != b && matrix.labels[a][b].is_none()))
        };
        let has_gaps = match table {
            Table::Affinities => false,
            Table::Gpus => lacks(Row::is_gpu),
            Table::Nics => lacks(|row| !row.is_gpu()),
            _ => matrix.has_gaps(),
        };
        if has_gaps {
            let text = match self.machine {
                Machine::Pasted(_) if table == Table::Pcie => {
                    "in the pasted text NVLink hides some PCIe labels; they are shown as ?"
                }
                _ => "the labels of some pairs are unknown; they are shown as ?",
            };
            self.unknowns.push(Unknown::gap("labels", text));
        }
        Ok(Reply::Table(table, matrix))
    }

    pub(super) fn nodes(&mut self, nodes: Option<IdSet>) -> Result<IdSet, String> {
        let mut nodes = nodes.ok_or("that GPU's NUMA nodes are unknown")?;
        if self.clip(&mut nodes) {
            self.note_clipping("the list");
        }
        Ok(nodes)
    }

    fn clip_affinities(&mut self, matrix: &mut Matrix) {
        let mut clipped = Vec::new();
        for row in matrix.rows.iter_mut().filter(|row| row.is_gpu()) {
            let number = row.gpu_number();
            for list in [&mut row.cpus, &mut row.numa_nodes].into_iter().filter_map(Fact::known_mut)
            {
                if self.clip(list) {
                    clipped.extend(number);
                }
            }
        }
        if !clipped.is_empty() {
            self.note_clipping(&format!("the affinity of {}", words::gpus(clipped)));
        }
    }

    /// Clips a list as `nvidia-smi` does, and says whether that lost anything. A pasted list has
    /// been clipped once already, by the rule of its own driver.
    fn clip(&self, list: &mut IdSet) -> bool {
        if self.machine.topology().is_none() {
            return false;
        }
        let clipped = clip(list);
        std::mem::replace(list, clipped) != *list
    }

    fn note_clipping(&mut self, what: &str) {
        let text = format!(
            "{what} is clipped to 15 characters, as nvidia-smi does it; `topo` alone shows it whole"
        );
        self.unknowns.push(Unknown::limit("affinity", text));
    }
}
