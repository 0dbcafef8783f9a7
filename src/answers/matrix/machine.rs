//! Where a matrix comes from, and the matrix as an answer.

use super::{Matrix, View};
use crate::Error;
use crate::answers::{Answer, Unknown};
use crate::topology::{Device, Labels, Topology, pairs_fit};

/// Anything that has a matrix.
pub(crate) enum Machine<'a> {
    Mapped(Topology<'a>),
    Pasted(&'a Matrix),
}

/// The answer of `topo`: the matrix for people.
pub(crate) struct Overview<'a> {
    pub(crate) machine: &'a Machine<'a>,
    pub(crate) matrix: Matrix,
}

impl<'a> Machine<'a> {
    pub(crate) fn topology(&self) -> Option<&Topology<'a>> {
        if let Self::Mapped(topology) = self { Some(topology) } else { None }
    }

    pub(crate) fn matrix(&self, view: View) -> Matrix {
        match (self, view) {
            (Self::Mapped(topology), _) => Matrix::new(topology, view),
            (Self::Pasted(matrix), View::People) => matrix.as_pairs_can_use_it(),
            (Self::Pasted(matrix), View::Compared | View::Smi | View::SmiAll) => (*matrix).clone(),
            (Self::Pasted(matrix), _) => matrix.without_nvlink(),
        }
    }

    pub(crate) fn ensure_pairs_fit(&self) -> Result<(), Error> {
        match self {
            Self::Mapped(topology) => topology.ensure_pairs_fit(),
            Self::Pasted(matrix) => pairs_fit(matrix.gpus().count(), matrix.rows.len()),
        }
    }

    pub(crate) fn unknowns(&self) -> Vec<Unknown> {
        self.topology().map(Unknown::of_machine).unwrap_or_default()
    }
}

impl<'a> Overview<'a> {
    pub(crate) fn new(machine: &'a Machine<'a>) -> Self {
        Self { machine, matrix: machine.matrix(View::People) }
    }

    /// The labels that a cell may have, where the source leaves several open.
    pub(crate) fn possible(&self, row: usize, column: usize) -> Option<Labels> {
        if self.matrix.labels[row][column].is_some() {
            return None;
        }
        // The rows are the first devices: the GPUs, then the NICs.
        let topology = self.machine.topology()?;
        let devices: &[Device] = topology.devices();
        topology.labels(&devices[row], &devices[column])
    }

    /// The GPUs that have fewer NVLinks up than their peers, each with its count and theirs.
    pub(crate) fn short_of_links(&self) -> Vec<(&str, u32, u32)> {
        let by_row = self.machine.matrix(View::Smi);
        let mut short = Vec::new();
        for (a, gpu) in by_row.gpus() {
            let counts = by_row.gpus().filter_map(|(b, _)| {
                Some((by_row.labels[a][b]?.nvlinks(), by_row.labels[b][a]?.nvlinks()))
            });
            let worst =
                counts.filter(|(own, peer)| own < peer).max_by_key(|(own, peer)| peer - own);
            let name = self.matrix.rows.iter().find(|row| row.name == gpu.name);
            short.extend(name.zip(worst).map(|(row, (own, peer))| (row.name.as_str(), own, peer)));
        }
        short
    }
}

impl Answer for Overview<'_> {
    fn unknowns(&self) -> Vec<Unknown> {
        let mut unknowns = self.machine.unknowns();
        unknowns.extend(self.matrix.unknown_labels());
        unknowns
    }
}
