//! The rates of one collective, from nccl-tests or from topo's own run of NCCL.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// One collective, timed at one or more sizes.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Timing {
    /// As nccl-tests names it, such as `all_reduce`.
    pub(crate) collective: Option<String>,
    pub(crate) ranks: u32,
    pub(crate) nodes: u32,
    /// The GPUs' model, if the source names one for all of them.
    pub(crate) model: Option<String>,
    /// Whether several ranks shared one GPU. They then take turns, and their rate means nothing.
    pub(crate) shares_gpus: bool,
    /// The bus bandwidth in GB/s, by the size in bytes.
    pub(crate) rates: Vec<(u64, f64)>,
    /// How many values were wrong; null if the data was not checked.
    pub(crate) wrong: Option<u64>,
    pub(crate) finished: bool,
}

impl Timing {
    pub(crate) const ALL_REDUCE: &str = "all_reduce";

    /// From this size on, a healthy machine is near its best rate.
    pub(crate) const LARGE: u64 = 256 << 20;

    /// The equivalent of `LARGE` between nodes, which grows with the number of ranks.
    pub(crate) fn large_for(ranks: u32) -> u64 {
        (u64::from(ranks) * (16 << 20)).clamp(Self::LARGE, 2 << 30)
    }

    /// The size and the rate of the best row.
    pub(crate) fn best(&self) -> Option<(u64, f64)> {
        self.rates.iter().copied().max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The size and the rate at which it levels off. That is the median of the three largest sizes,
    /// so that one outlier does not decide the result, or the largest size if there are fewer large
    /// ones.
    pub(crate) fn level(&self) -> Option<(u64, f64)> {
        let by_size = BTreeMap::from_iter(self.rates.iter().copied());
        let mut large = Vec::from_iter(
            by_size.range(Self::LARGE..).rev().take(3).map(|(&size, &rate)| (size, rate)),
        );
        if large.len() < 3 {
            return by_size.into_iter().next_back();
        }
        large.sort_by(|a, b| a.1.total_cmp(&b.1));
        Some(large[1])
    }
}
