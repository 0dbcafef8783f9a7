//! The measured rate of each route, together with the rate that the route allows.

use super::*;

/// The rate of one route in one direction.
pub(crate) struct Measured<'a> {
    pub(crate) gpu: &'a Device,
    /// `None` for a transfer to or from host memory.
    pub(crate) pair: Option<&'a Pair>,
    pub(crate) reading: bool,
    /// The rate in GB/s of the kernel or the copy engine, whichever is faster, in the slowest run.
    pub(crate) rate: f64,
    pub(crate) nominal: Option<f64>,
    /// Whether the host memory was on a different NUMA node from the GPU. A cpuset can cause that.
    pub(crate) is_far: bool,
}

impl<'a> Measured<'a> {
    pub(crate) fn all(case: &Case<'a>) -> Vec<Self> {
        let mut all = Vec::new();
        for reading in [true, false] {
            for self_test in &case.report.self_tests {
                let Some(rate) = self_test.host.rates(reading).reduce(f64::min) else { continue };
                let nodes =
                    self_test.host_node.zip(case.topology.numa_node_of(&self_test.gpu).get());
                let is_far = nodes.is_some_and(|(memory, gpu)| memory != gpu);
                let nominal = self_test.nominal;
                all.push(Self { gpu: &self_test.gpu, pair: None, reading, rate, nominal, is_far });
            }
            for pair in case.report.pairs() {
                let Some(rate) = pair.results.rates(reading).reduce(f64::min) else { continue };
                let (gpu, nominal) = (pair.from(), pair.nominal);
                all.push(Self { gpu, pair: Some(pair), reading, rate, nominal, is_far: false });
            }
        }
        all.sort_by_key(|one| {
            (one.pair.is_some(), one.gpu.number, one.pair.map(|pair| pair.to().number))
        });
        all
    }

    pub(crate) fn is_nvlink(&self) -> bool {
        self.pair.is_some_and(|pair| pair.is_nvlink() && pair.is_claimed())
    }

    pub(crate) fn floors(&self) -> Floors {
        if self.is_nvlink() { Floors::NVLINK } else { Floors::PCIE }
    }

    pub(crate) fn involves(&self, gpu: &Device) -> bool {
        self.gpu == gpu || self.pair.is_some_and(|pair| pair.to() == gpu)
    }

    /// A key that is equal for routes that should be equally fast. A copy through the host has no
    /// nominal rate, so the key uses the PCIe rates of its two GPUs instead.
    pub(crate) fn kind(&self, case: &Case<'_>) -> impl Ord + use<'a> {
        let link = |gpu: &Device| case.topology.host_gb_per_s(gpu).map(f64::to_bits);
        let peer = self.pair.map(|pair| {
            let links = (!pair.is_claimed()).then(|| [link(pair.from()), link(pair.to())]);
            (pair.label(), pair.to().description(), links)
        });
        (self.gpu.description(), peer, self.reading, self.is_far, self.nominal.map(f64::to_bits))
    }

    /// The rate of the same pair through host memory, without peer access.
    pub(crate) fn through_host(&self) -> Option<f64> {
        self.pair?.results.by(Mechanism::ThroughHost)?.best_gb_per_s(true)
    }

    pub(crate) fn is_slower_than_through_host(&self) -> bool {
        self.through_host().is_some_and(|staged| self.rate < Floors::OF_COPY_THROUGH_HOST * staged)
    }

    pub(crate) fn line(&self, reference: &str) -> String {
        let to = self.pair.map_or("host memory".into(), |pair| pair.to().to_string());
        let verb = if self.reading { "reads" } else { "writes" };
        format!("{} {verb} {to} at {:.1} GB/s, but {reference}.", self.gpu, self.rate)
    }
}

pub(crate) fn with_rates(finding: Finding, found: &[(&Measured<'_>, String)]) -> Finding {
    let to_host = found.iter().filter(|(measured, _)| measured.pair.is_none());
    Finding { to_host: to_host.clone().map(|(measured, _)| measured.gpu.id).collect(), ..finding }
        .because(abridged(found.iter().map(|(measured, reference)| measured.line(reference))))
        .on(to_host.map(|(measured, _)| measured.gpu))
        .on_failing(found.iter().filter_map(|(measured, _)| measured.pair))
}
