//! Interprets the cells of a matrix: the groups of devices that its PCIe labels imply, and its
//! NVLinks.

use std::collections::BTreeMap;
use std::iter;

use itertools::Itertools;

use super::Conflict;
use crate::import::build;
use crate::snapshot::{Bundle, FunctionId, Label, Matrix, Remote};
use crate::util::words;

pub(super) struct PcieLabels<'a>(pub(super) &'a Matrix);

/// Each device of a group, with the one through which it was reached.
type Predecessors = BTreeMap<usize, Option<usize>>;

impl PcieLabels<'_> {
    /// A pair's label, unless NVLink hides it in both directions.
    pub(super) fn of(&self, a: usize, b: usize) -> Option<Label> {
        self.0.pcie_label(a, b)
    }

    /// Whether a device has a label towards any of the others.
    pub(super) fn has_label_to_any(&self, device: usize, others: &[usize]) -> bool {
        others.iter().any(|&other| self.of(device, other).is_some())
    }

    /// Groups the devices that are connected by labels at least as close as `level`. A more distant
    /// label within one group is a conflict.
    pub(super) fn groups(
        &self,
        devices: &[usize],
        level: Label,
    ) -> Result<Vec<Vec<usize>>, Conflict> {
        let groups = self.joined(devices, level);
        for group in &groups {
            let is_too_far =
                |&[&a, &b]: &[&usize; 2]| self.of(a, b).is_some_and(|label| label < level);
            if let Some([&a, &b]) = group.iter().array_combinations().find(is_too_far) {
                return Err(self.conflict(a, b, group, level));
            }
        }
        Ok(groups)
    }

    /// Like `groups`, but without checking for conflicts.
    pub(super) fn joined(&self, devices: &[usize], level: Label) -> Vec<Vec<usize>> {
        let (mut groups, mut rest) = (Vec::new(), devices.to_vec());
        while !rest.is_empty() {
            groups.push(self.spread(rest.remove(0), &mut rest, level).into_keys().collect());
        }
        groups
    }

    /// Removes from `rest` every device that is connected to `start`, and records a shortest path
    /// to each.
    fn spread(&self, start: usize, rest: &mut Vec<usize>, level: Label) -> Predecessors {
        let (mut predecessors, mut queue, mut next) =
            (Predecessors::from([(start, None)]), vec![start], 0);
        while let Some(&from) = queue.get(next) {
            for near in rest.extract_if(.., |&mut other| self.of(from, other) >= Some(level)) {
                predecessors.insert(near, Some(from));
                queue.push(near);
            }
            next += 1;
        }
        predecessors
    }

    /// Describes a conflict: the chain of cells that connects two devices, and the direct cell that
    /// contradicts that chain.
    pub(super) fn conflict(&self, a: usize, b: usize, group: &[usize], level: Label) -> Conflict {
        let mut rest = group.iter().copied().filter(|&device| device != b).collect();
        let predecessors = self.spread(b, &mut rest, level);
        let path = iter::successors(Some(a), |device| *predecessors.get(device)?);
        let cells = path.tuple_windows().map(|(from, to)| self.cell(from, to));
        Conflict(format!("{}, but {}", words::some(cells, 6), self.cell(a, b)))
    }

    fn cell(&self, a: usize, b: usize) -> String {
        let label = self.of(a, b).map_or("?".into(), |label| label.to_string());
        format!("{} to {} is {label}", self.0.rows[a].name, self.0.rows[b].name)
    }
}

/// The most NVLinks that any GPU model has without an NVSwitch.
const MOST_DIRECT_LINKS: u64 = 18;

/// Each GPU's links, by its row.
pub(super) type Bundles = BTreeMap<usize, Vec<Bundle>>;

/// Derives each GPU's NVLinks. A cell counts the links of its row's GPU, either to the NVSwitches
/// or to the column's GPU. Links are assumed to be direct unless there are too many for that.
pub(super) fn bundles(
    matrix: &Matrix,
    ids: &BTreeMap<usize, FunctionId>,
) -> Result<Bundles, Conflict> {
    let gpus = || ids.iter().filter(|&(&row, _)| matrix.rows[row].is_gpu());
    let count = |a: usize, b: usize| matrix.labels[a][b].map_or(0, Label::nvlinks);
    let linked =
        gpus().map(|(&a, _)| a).filter(|&a| gpus().any(|(&b, _)| count(a, b) > 0)).collect_vec();
    let counts = |a: usize| linked.iter().filter(move |&&b| b != a).map(move |&b| count(a, b));
    let is_switched = linked.iter().all(|&a| counts(a).all_equal())
        && linked.iter().any(|&a| counts(a).map(u64::from).sum::<u64>() > MOST_DIRECT_LINKS);

    let mut bundles = Bundles::new();
    // topo's own matrix has a row of ? for a GPU that did not answer.
    let answered =
        |row: usize| gpus().count() == 1 || gpus().any(|(&b, _)| matrix.labels[row][b].is_some());
    for (&row, id) in gpus().filter(|&(&row, _)| matrix.knows_nvlink && answered(row)) {
        let ends = if is_switched {
            vec![(counts(row).max().unwrap_or(0), Remote::Switch, None)]
        } else {
            gpus().map(|(&peer, &id)| (count(row, peer), Remote::Gpu, Some(id))).collect()
        };
        let too_many =
            || Conflict(format!("{id} would have more than {} NVLinks", Bundle::MAX_LINKS));
        bundles.insert(row, build::counted_bundles(ends).ok_or_else(too_many)?);
    }
    Ok(bundles)
}
