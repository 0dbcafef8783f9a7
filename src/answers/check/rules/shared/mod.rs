//! Helpers that several rules use.

mod fabric;
mod job_log;
mod links;
mod live_test;
mod pcie;
mod rail_tests;
mod rates;

pub(super) use {fabric::*, job_log::*, links::*, live_test::*, pcie::*, rail_tests::*, rates::*};

use super::*;

impl<'a> Case<'a> {
    /// The GPUs that are being checked.
    pub(crate) fn gpus(&self) -> impl Iterator<Item = &'a Device> + use<'a> {
        self.report.self_tests.iter().map(|self_test| &*self_test.gpu)
    }

    /// The pairs whose peer traffic goes over PCIe, and their routes.
    pub(crate) fn pcie_pairs(&self) -> impl Iterator<Item = (&'a Pair, Route<'a>)> + use<'a> {
        let topology = self.topology;
        let pairs =
            self.report.pairs().iter().filter(|pair| !pair.is_nvlink() && !pair.is_refused());
        let pairs = pairs.filter(|pair| {
            !topology.is_for_a_guest(pair.from().id) && !topology.is_for_a_guest(pair.to().id)
        });
        let answering = pairs.filter(|pair| topology.labels(pair.from(), pair.to()).is_some());
        answering.filter_map(|pair| Some((pair, topology.route_with_gaps(pair.from(), pair.to())?)))
    }

    /// Whether a GPU is passed through to a VM. Such a host needs ACS and the IOMMU for isolation.
    pub(crate) fn hosts_guests(&self) -> bool {
        self.topology.gpus_on_bus().any(|id| self.topology.is_for_a_guest(id))
    }

    /// `GPU3 (0000:41:00.0)`, or the address alone.
    pub(crate) fn name_with_address(&self, id: FunctionId) -> String {
        let name = self.name(&[id].into());
        if name.ends_with(&id.to_string()) { name } else { format!("{name} ({id})") }
    }

    /// Names PCI functions briefly: GPUs and NICs by name, and others by address.
    pub(crate) fn name(&self, ids: &BTreeSet<FunctionId>) -> String {
        let devices = self.topology.gpus().iter().chain(self.topology.nics());
        let devices: Vec<&Device> = devices.filter(|device| ids.contains(&device.id)).collect();
        let others = ids.iter().filter(|&&id| devices.iter().all(|device| device.id != id));
        words::some(Device::titles(&devices).into_iter().chain(others.map(ToString::to_string)), 6)
    }
}

pub(crate) fn is_refused_by_nvml(pair: &Pair) -> bool {
    pair.status.get().is_some_and(P2pStatus::is_refusal)
}

/// `GPU0-3 and mlx5_0`.
pub(crate) fn names(devices: &[&Device]) -> String {
    Device::names(devices)
}

/// Collects the items, or gives `None` if there are none. Rules use it with `?` to return early
/// when there is nothing to report.
pub(crate) fn non_empty<T>(items: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    Some(Vec::from_iter(items)).filter(|items| !items.is_empty())
}

/// Shortens a long list of evidence, and says how many lines were left out.
pub(crate) fn abridged(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    const MOST: usize = 8;
    let mut lines = Vec::from_iter(lines);
    if lines.len() > MOST + 1 {
        let more = lines.drain(MOST..).count();
        lines.push(format!("And {more} more."));
    }
    lines
}
