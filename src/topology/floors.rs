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
    /// The share of what a pair on PCIe gets without peer access.
    pub(crate) const OF_THE_HOSTS_WAY: f64 = 0.6;
    /// The share of a pair's reads by copy engine that its reads by kernel get.
    pub(crate) const OF_THE_COPY_ENGINE: f64 = 0.2;
}
