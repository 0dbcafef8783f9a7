//! What several rules need.

mod crossings;
mod fabric;
mod job_log;
mod links;
mod live_test;
mod pcie;
mod rates;

pub(super) use {crossings::*, fabric::*, job_log::*, links::*, live_test::*, pcie::*, rates::*};

use super::*;

impl<'a> Case<'a> {
    /// The GPUs that are being checked.
    pub(crate) fn gpus(&self) -> impl Iterator<Item = &'a Device> + use<'a> {
        self.report.controls.iter().map(|control| &*control.gpu)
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

    /// Whether some GPU is given to a guest, so that the machine needs its ACS and its IOMMU.
    pub(crate) fn hosts_guests(&self) -> bool {
        self.topology.gpus_on_bus().any(|id| self.topology.is_for_a_guest(id))
    }

    /// `GPU3 (0000:41:00.0)`, or the address alone.
    pub(crate) fn name_with_address(&self, id: FunctionId) -> String {
        let name = self.name(&[id].into());
        if name.ends_with(&id.to_string()) { name } else { format!("{name} ({id})") }
    }

    /// Functions in few words: GPUs and NICs by name, and others by address.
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

/// A list, unless it is empty. Rules start with it, and stop there if all is well.
pub(crate) fn non_empty<T>(items: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    Some(Vec::from_iter(items)).filter(|items| !items.is_empty())
}

/// At most a screenful of evidence.
pub(crate) fn abridged(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    const MOST: usize = 8;
    let mut lines = Vec::from_iter(lines);
    if lines.len() > MOST + 1 {
        let more = lines.drain(MOST..).count();
        lines.push(format!("And {more} more."));
    }
    lines
}
