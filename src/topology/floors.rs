//! The rates below which a route is slow. `docs/findings.md` has the figures that they come from.

/// Shares of a route's nominal rate, and of what equal routes get.
#[derive(Clone, Copy)]
pub(crate) struct Floors {
    pub(crate) of_nominal: f64,
    pub(crate) of_equals: f64,
}

impl Floors {
    pub(crate) const NVLINK: Self = Self { of_nominal: 0.68, of_equals: 0.85 };
    pub(crate) const PCIE: Self = Self { of_nominal: 0.45, of_equals: 0.6 };
    /// The share of the links' rate under which a large all-reduce is slow. Owners of healthy machines
    /// have published 72% to 82% for rings, from 256 MiB on.
    pub(crate) const NCCL: f64 = 0.6;

    /// Two ranks get less out of their links. This figure is our own estimate.
    pub(crate) const NCCL_OF_TWO: f64 = 0.45;

    /// The share of those floors that holds for an all-gather or a reduce-scatter, which one healthy
    /// cluster ran at 89% of its all-reduce. It is our own estimate too.
    pub(crate) const NCCL_HALF_RING: f64 = 0.75;

    /// The share of the median of equal nodes under which one node's NCCL is slow.
    pub(crate) const NCCL_OF_EQUALS: f64 = 0.9;

    /// The share of what a pair on PCIe gets without peer access.
    pub(crate) const OF_THE_HOSTS_WAY: f64 = 0.6;
    /// The share of a pair's reads by copy engine that its reads by kernel get.
    pub(crate) const OF_THE_COPY_ENGINE: f64 = 0.2;
}
