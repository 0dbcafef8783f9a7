//! The thresholds below which a route counts as slow. `docs/findings.md` has the measurements that
//! they are based on.

/// Thresholds as fractions: of a route's nominal rate, and of the rate that similar routes reach.
#[derive(Clone, Copy)]
pub(crate) struct Floors {
    pub(crate) of_nominal: f64,
    pub(crate) of_similar_routes: f64,
}

impl Floors {
    pub(crate) const NVLINK: Self = Self { of_nominal: 0.68, of_similar_routes: 0.85 };
    pub(crate) const PCIE: Self = Self { of_nominal: 0.45, of_similar_routes: 0.6 };
    /// A large all-reduce is slow below this fraction of the links' rate. Owners of healthy
    /// machines have published 72% to 82% for the ring algorithm, at 256 MiB and above.
    pub(crate) const NCCL: f64 = 0.6;

    /// The threshold for two ranks, which use their links less efficiently. This is our own
    /// estimate.
    pub(crate) const NCCL_OF_TWO: f64 = 0.45;

    /// The factor by which those thresholds are lowered for an all-gather or a reduce-scatter. One
    /// healthy cluster ran these at 89% of its all-reduce rate. This is also our own estimate.
    pub(crate) const NCCL_HALF_RING: f64 = 0.75;

    /// A node's NCCL is slow below this fraction of the median of similar nodes.
    pub(crate) const NCCL_OF_SIMILAR_NODES: f64 = 0.9;

    /// Peer access over PCIe is slow below this fraction of the rate of a copy through host memory.
    pub(crate) const OF_COPY_THROUGH_HOST: f64 = 0.6;
    /// A pair's kernel reads are slow below this fraction of the rate of its copy-engine reads.
    pub(crate) const OF_COPY_ENGINE: f64 = 0.2;
}
