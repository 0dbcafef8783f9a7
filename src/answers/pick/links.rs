//! Which GPUs a job can use, and how good each pair of them is.

use super::search::Weight;
use crate::answers::check::{Code, Finding, Report, Severity};
use crate::snapshot::Label;
use crate::topology::{Device, Occupancy, Topology};
use crate::util::words;

/// The rates to assume where the real ones are unknown.
const NVLINK_GB_PER_S: f64 = 25.0;
const PCIE_GB_PER_S: f64 = 16.0;

/// One more than the closeness of any PCIe label.
const STEPS: u32 = Label::PCIE.len() as u32;

pub(super) struct Ranking<'a> {
    pub(super) topology: &'a Topology<'a>,
    pub(super) checked: &'a Topology<'a>,
    /// The check's warning about slow routes.
    slow: Option<Finding>,
}

impl<'a> Ranking<'a> {
    pub(super) fn new(topology: &'a Topology<'a>, checked: &'a Topology<'a>) -> Self {
        let is_slow = |one: &&Finding| one.code == Code::SlowPair && one.severity > Severity::Note;
        let report = (!checked.snapshot.results.is_empty()).then(|| Report::new(checked));
        let slow = report.and_then(|report| report.findings().iter().find(is_slow).cloned());
        Self { topology, checked, slow }
    }

    /// Whether a GPU should be chosen last: it is throttled or needs a reset, or the check found it
    /// slow towards the host or with all its peers.
    pub(super) fn is_slow(&self, gpu: &Device) -> bool {
        let slow = self.slow.as_ref();
        [self.topology, self.checked]
            .iter()
            .any(|view| view.is_throttled(gpu) || view.repair(gpu).is_some())
            || slow.is_some_and(|slow| {
                slow.to_host.contains(&gpu.id) || slow.leave_out == Some(gpu.id)
            })
    }

    pub(super) fn is_slow_pair(&self, a: &Device, b: &Device) -> bool {
        let is_listed = |ends| self.slow.as_ref().is_some_and(|slow| slow.pairs.contains(&ends));
        self.is_slow(a) || self.is_slow(b) || is_listed((a.id, b.id)) || is_listed((b.id, a.id))
    }

    /// The GPUs that a job can use. The search takes the first of equally good GPUs, so those near
    /// the cpuset's CPUs go first, and slow ones last.
    pub(super) fn candidates(
        &self,
        offered: Vec<&'a Device>,
        count: usize,
        include_busy: bool,
    ) -> Result<Vec<&'a Device>, String> {
        let Self { topology, checked, .. } = self;
        let (unfit, fit): (Vec<&Device>, Vec<&Device>) = offered.iter().partition(|gpu| {
            checked.is_unusable(gpu) || topology.is_unusable(gpu) || topology.state(gpu).is_in_mig()
        });
        let (busy, mut gpus): (Vec<&Device>, Vec<&Device>) =
            fit.iter().partition(|gpu| !include_busy && Occupancy::of(topology, gpu).is_busy());
        if gpus.len() >= count {
            gpus.sort_by_cached_key(|gpu| (self.is_slow(gpu), !is_local(topology, gpu)));
            return Ok(gpus);
        }
        let (wanted, total) = (words::count(count, "GPU"), topology.gpus().len());
        let mut message = format!("you asked for {wanted}, but the machine has {total}");
        let names = |gpus: &[&Device]| words::gpus(gpus.iter().map(|gpu| gpu.number));
        if offered.len() < total {
            message += &format!("; CUDA_VISIBLE_DEVICES hides {} of them", total - offered.len());
        }
        if !busy.is_empty() {
            message += &format!(
                "; a job is using {} (add --include-busy to pick busy GPUs too)",
                names(&busy)
            );
        }
        if !unfit.is_empty() {
            message += &format!(
                "; {} cannot be used (lost, faulty, unhealthy, waiting for the NVLink fabric, or \
                 split by MIG). Run `topo check` for the reason",
                names(&unfit)
            );
        }
        Err(message)
    }
    /// Whether NVML or CUDA denies peer access in either direction.
    pub(super) fn is_refused(&self, a: &Device, b: &Device) -> bool {
        [(a, b), (b, a)].into_iter().any(|(from, to)| {
            self.topology.nvml_refusal(from, to).is_some() || self.checked.cuda_refuses(from, to)
        })
    }

    /// There is no weight for a pair that must not be chosen. An uncertain label counts as its
    /// worst possible value. `local` is how many of the two GPUs have CPUs in the cpuset.
    pub(super) fn weigh(&self, a: &Device, b: &Device, local: u64) -> Option<Weight> {
        if a.number == b.number || self.checked.is_faulty_pair(a, b) {
            return None;
        }
        let label = self.topology.labels(a, b).map(|labels| labels.farthest);
        let on_pcie = closeness(self.topology.pcie_labels(a, b).map(|labels| labels.farthest));
        let preference = local * u64::from(STEPS) + u64::from(on_pcie);
        let links = label.map_or(0, Label::nvlinks);
        if self.is_slow_pair(a, b) && !self.is_refused(a, b) {
            return Some(Weight { tier: 1, bandwidth: 0, preference });
        }
        if self.is_refused(a, b) {
            // A refusal in spite of NVLink is the worst of all: it stops NCCL.
            let tier = if links > 0 { 0 } else { 2 + on_pcie };
            return Some(Weight { tier, bandwidth: 0, preference });
        }
        let assumed = if links > 0 { NVLINK_GB_PER_S * f64::from(links) } else { PCIE_GB_PER_S };
        let bandwidth = (self.topology.gb_per_s(a, b).unwrap_or(assumed) * 1e3) as u64;
        Some(Weight { tier: 2 + STEPS + closeness(label), bandwidth, preference })
    }
}

/// 0 for `SYS` or no label, and one more for each step closer and each NVLink.
fn closeness(label: Option<Label>) -> u32 {
    let Some(label) = label else { return 0 };
    Label::PCIE.iter().filter(|&&other| other < label).count() as u32 + label.nvlinks()
}

pub(super) fn is_local(topology: &Topology<'_>, gpu: &Device) -> bool {
    topology.affinity(gpu).cpus.is_some_and(|cpus| !cpus.is_empty())
}
