//! Sorts the nodes of a fleet by the bus bandwidth among each node's own GPUs.

use std::collections::BTreeMap;

use super::NodeId;
use crate::answers::check::BusRate;
use crate::snapshot::Timing;
use crate::topology::Floors;

/// Nodes are comparable if they timed the same model and number of GPUs, with the same message
/// size. All sizes from 1 GiB up count as the same.
type ComparisonKey = (Option<String>, u32, u64);

#[derive(Default)]
pub(crate) struct Ranking(BTreeMap<ComparisonKey, Vec<(NodeId, f64)>>);

/// One node's rate, with the median of the comparable nodes.
pub(crate) struct Place {
    pub(crate) node: NodeId,
    pub(crate) gb_per_s: f64,
    pub(crate) median: f64,
    /// Whether the size is large enough for rates to be steady.
    is_steady: bool,
}

impl Ranking {
    pub(super) fn add(&mut self, node: NodeId, rate: &BusRate) {
        // Rates still grow a little between large sizes, but not from 1 GiB on.
        let key = (rate.timing.model.clone(), rate.timing.ranks, rate.bytes.min(1 << 30));
        self.0.entry(key).or_default().push((node, rate.gb_per_s));
    }

    /// The slowest node comes first.
    pub(crate) fn places(&self) -> Vec<Place> {
        let mut places = Vec::new();
        for (&(.., bytes), nodes) in &self.0 {
            let mut rates = Vec::from_iter(nodes.iter().map(|&(_, rate)| rate));
            rates.sort_by(f64::total_cmp);
            let (median, is_steady) = (rates[rates.len() / 2], bytes >= Timing::LARGE);
            places.extend(nodes.iter().map(|&(node, gb_per_s)| Place {
                node,
                gb_per_s,
                median,
                is_steady,
            }));
        }
        places.sort_by(|a, b| a.share().total_cmp(&b.share()).then(a.node.cmp(&b.node)));
        places
    }
}

impl Place {
    pub(crate) fn share(&self) -> f64 {
        if self.median > 0.0 { self.gb_per_s / self.median } else { 1.0 }
    }

    pub(crate) fn is_slow(&self) -> bool {
        self.is_steady && self.share() < Floors::NCCL_OF_SIMILAR_NODES
    }
}
