//! The PCIe labels of a matrix, and the groups that they make.

use std::collections::BTreeMap;
use std::iter;

use itertools::Itertools;

use super::Conflict;
use crate::snapshot::Matrix;
use crate::topology::Label;
use crate::util::words;

pub(super) struct PcieLabels<'a>(pub(super) &'a Matrix);

/// Each device of a group, with the one through which it was reached.
type Trail = BTreeMap<usize, Option<usize>>;

impl PcieLabels<'_> {
    /// A pair's label, unless NVLink hides it in both directions.
    pub(super) fn of(&self, a: usize, b: usize) -> Option<Label> {
        self.0.pcie_label(a, b)
    }

    /// Whether a device has a label towards any of the others.
    pub(super) fn tell_of(&self, device: usize, others: &[usize]) -> bool {
        others.iter().any(|&other| self.of(device, other).is_some())
    }

    /// The groups that labels at least as close as `level` join. A farther label within one is a
    /// conflict.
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

    /// The same groups, whatever else lies within them.
    pub(super) fn joined(&self, devices: &[usize], level: Label) -> Vec<Vec<usize>> {
        let (mut groups, mut rest) = (Vec::new(), devices.to_vec());
        while !rest.is_empty() {
            groups.push(self.spread(rest.remove(0), &mut rest, level).into_keys().collect());
        }
        groups
    }

    /// Takes from `rest` all that is joined to `start`, each by a shortest way.
    fn spread(&self, start: usize, rest: &mut Vec<usize>, level: Label) -> Trail {
        let (mut trail, mut queue, mut next) = (Trail::from([(start, None)]), vec![start], 0);
        while let Some(&from) = queue.get(next) {
            for near in rest.extract_if(.., |&mut other| self.of(from, other) >= Some(level)) {
                trail.insert(near, Some(from));
                queue.push(near);
            }
            next += 1;
        }
        trail
    }

    /// Names the cells that join two devices, and the one between them that does not fit.
    pub(super) fn conflict(&self, a: usize, b: usize, group: &[usize], level: Label) -> Conflict {
        let mut rest = group.iter().copied().filter(|&device| device != b).collect();
        let trail = self.spread(b, &mut rest, level);
        let way = iter::successors(Some(a), |device| *trail.get(device)?);
        let cells = way.tuple_windows().map(|(from, to)| self.cell(from, to));
        Conflict(format!("{}, yet {}", words::some(cells, 6), self.cell(a, b)))
    }

    fn cell(&self, a: usize, b: usize) -> String {
        let label = self.of(a, b).map_or("?".into(), |label| label.to_string());
        format!("{} to {} is {label}", self.0.rows[a].name, self.0.rows[b].name)
    }
}
