//! Finds the NVLinks behind the `NV#` cells of a matrix.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::Conflict;
use crate::import::build;
use crate::snapshot::Matrix;
use crate::snapshot::{Bundle, FunctionId, Remote};
use crate::topology::Label;

/// The most links that a GPU has had without a switch.
const MOST_DIRECT_LINKS: u64 = 18;

/// Each GPU's links, by its row.
pub(super) type Bundles = BTreeMap<usize, Vec<Bundle>>;

/// A cell counts the links of its row's GPU: those to the switches, or else those to the column's
/// GPU. Links are taken for direct unless there are too many for that.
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
        let too_many = || Conflict(format!("{id} would have over {} NVLinks", Bundle::MAX_LINKS));
        bundles.insert(row, build::counted_bundles(ends).ok_or_else(too_many)?);
    }
    Ok(bundles)
}
