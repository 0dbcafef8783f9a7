//! The findings. Each is a small pure rule over the graph and the verdicts.

pub(super) mod acs;
mod claims;
mod data;
pub(super) mod driver;
mod errors;
mod expected;
mod fabric;
pub(super) mod iommu;
mod jobs;
mod mechanisms;
mod nics;
mod nvlink;
mod pcie;
mod presence;
mod speed;

use std::collections::BTreeSet;

use super::{Expectation, Finding, Pair, Report};
use crate::answers::Unknown;
use crate::snapshot::{FunctionId, P2pStatus};
use crate::topology::{Device, Route, Topology};
use crate::util::words;

/// What the rules look at.
pub(super) struct Case<'a> {
    pub(super) topology: &'a Topology<'a>,
    /// It has its verdicts, but no findings yet.
    pub(super) report: &'a Report,
    pub(super) expected: &'a Expectation,
}

const RULES: &[fn(&Case<'_>) -> Option<Finding>] = &[
    data::broken,
    data::mirror,
    data::hang,
    data::error,
    data::faulty_gpu,
    mechanisms::unavailable,
    presence::lost,
    fabric::not_ready,
    claims::over_nvlink,
    expected::differs,
    jobs::nccl_fails,
    driver::failed,
    acs::on_switches,
    acs::on_root_ports,
    acs::on_direct_paths,
    iommu::translating,
    claims::false_claim,
    nvlink::down,
    fabric::unhealthy,
    fabric::split,
    fabric::multicast_fails,
    errors::in_kernel_log,
    errors::nonfatal,
    errors::on_links,
    errors::in_old_counts,
    pcie::degraded,
    nvlink::slow,
    pcie::narrow_hop,
    speed::slow,
    nics::down,
    nics::without_gpudirect,
    presence::board_incomplete,
    claims::disagreement,
    claims::between_models,
    claims::rank,
    presence::numa_unknown,
    iommu::small_bar1,
    jobs::tight_limits,
    acs::unknown,
    presence::flat_vm,
    presence::without_driver,
    presence::hidden,
    claims::order,
    presence::mig,
    speed::slow_kernels,
    speed::above_nominal,
];

/// What keeps a rule from seeing. A finding about one device leaves the doubt about another.
const DOUBTS: &[fn(&Case<'_>) -> Option<Unknown>] = &[
    jobs::unknown_errors,
    claims::in_doubt,
    expected::in_doubt,
    acs::in_doubt,
    iommu::in_doubt,
    nvlink::may_be_cut_off,
    nvlink::in_doubt,
    errors::log_in_doubt,
    errors::other_xids,
    pcie::in_doubt,
    speed::runs_differ,
    fabric::multicast_in_doubt,
    jobs::nccl_in_doubt,
];

pub(super) fn findings(case: &Case<'_>) -> Vec<Finding> {
    RULES.iter().filter_map(|rule| rule(case)).chain(jobs::quoted(case)).collect()
}

pub(super) fn doubts(case: &Case<'_>) -> Vec<Unknown> {
    DOUBTS.iter().filter_map(|doubt| doubt(case)).collect()
}

impl<'a> Case<'a> {
    /// The GPUs that are being checked.
    fn gpus(&self) -> impl Iterator<Item = &'a Device> + use<'a> {
        self.report.controls.iter().map(|control| &*control.gpu)
    }

    /// The pairs whose peer traffic goes over PCIe, and their routes.
    pub(super) fn pcie_pairs(&self) -> impl Iterator<Item = (&'a Pair, Route<'a>)> + use<'a> {
        let topology = self.topology;
        let pairs =
            self.report.pairs().iter().filter(|pair| !pair.is_nvlink() && !is_refused(pair));
        let pairs = pairs.filter(|pair| {
            !topology.is_for_a_guest(pair.from().id) && !topology.is_for_a_guest(pair.to().id)
        });
        let answering = pairs.filter(|pair| topology.labels(pair.from(), pair.to()).is_some());
        answering.filter_map(|pair| Some((pair, topology.route_with_gaps(pair.from(), pair.to())?)))
    }

    /// Whether some GPU is given to a guest, so that the machine needs its ACS and its IOMMU.
    fn hosts_guests(&self) -> bool {
        self.topology.gpus_on_bus().any(|id| self.topology.is_for_a_guest(id))
    }

    /// `GPU3 (0000:41:00.0)`, or the address alone.
    fn name_with_address(&self, id: FunctionId) -> String {
        let name = self.name(&[id].into());
        if name == id.to_string() { name } else { format!("{name} ({id})") }
    }

    /// Functions in few words: GPUs and NICs by name, and others by address.
    pub(super) fn name(&self, ids: &BTreeSet<FunctionId>) -> String {
        let devices = self.topology.gpus().iter().chain(self.topology.nics());
        let devices: Vec<&Device> = devices.filter(|device| ids.contains(&device.id)).collect();
        let others = ids.iter().filter(|&&id| devices.iter().all(|device| device.id != id));
        words::some(Device::titles(&devices).into_iter().chain(others.map(ToString::to_string)), 6)
    }
}

/// Whether a pair is known to lack peer access. CUDA's word counts, or else NVML's.
fn is_refused(pair: &Pair) -> bool {
    pair.claim.known().map_or_else(|| is_refused_by_nvml(pair), |claim| !claim.access)
}

fn is_refused_by_nvml(pair: &Pair) -> bool {
    pair.status.get().is_some_and(P2pStatus::is_refusal)
}

/// `GPU0-3 and mlx5_0`.
fn names(devices: &[&Device]) -> String {
    words::some(Device::titles(devices), 6)
}

/// A list, unless it is empty. Rules start with it, and stop there if all is well.
fn non_empty<T>(items: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    Some(Vec::from_iter(items)).filter(|items| !items.is_empty())
}

/// At most a screenful of evidence.
fn abridged(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    const MOST: usize = 8;
    let mut lines = Vec::from_iter(lines);
    if lines.len() > MOST + 1 {
        let more = lines.drain(MOST..).count();
        lines.push(format!("And {more} more."));
    }
    lines
}
