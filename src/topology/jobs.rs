//! Whether a GPU runs a job, and what would put such a job at risk.

use super::{Device, Topology};
use crate::util::words;

/// Inside a container, NVML does not list other containers' processes. This much memory in use
/// therefore counts as a job.
const BUSY_MIB: u64 = 1024;
/// The higher threshold for a GPU on which a desktop may hold memory: a card that can drive a
/// display, or one that has a process that is not a job.
const BUSY_DESKTOP_MIB: u64 = 4096;
/// The product lines that have display outputs.
const DESKTOP_NAMES: [&str; 4] = ["GeForce", "RTX", "Quadro", "TITAN"];

/// Whether a job is using a GPU.
#[derive(PartialEq)]
pub(crate) enum Occupancy {
    Idle,
    /// With the evidence, such as `busy running "train (PID 4000)"`.
    Busy(String),
    Unknown,
}

impl Occupancy {
    pub(crate) fn of(topology: &Topology<'_>, gpu: &Device) -> Self {
        let Some(state) = topology.gpu(gpu) else { return Self::Unknown };
        let processes = state.processes.get();
        match (&state.jobs, processes) {
            (Some(jobs), _) if !jobs.is_empty() => {
                let jobs = words::some(jobs.iter().map(|job| quoted_process(job)), 3);
                return Self::Busy(format!("busy running {jobs}"));
            }
            (None, Some(count @ 1..)) => {
                return Self::Busy(format!("busy running {}", words::count(count as usize, "job")));
            }
            _ => {}
        }
        // If a GPU's memory is coherent with the host's, Linux puts its page cache there, so memory
        // in use does not indicate a job.
        let used_mib = state.memory_used_mib.get().filter(|_| !topology.bypasses_pcie(gpu));
        let name = gpu.description().unwrap_or_default();
        let is_desktop =
            processes > Some(0) || DESKTOP_NAMES.iter().any(|line| name.contains(line));
        let busy_mib = if is_desktop { BUSY_DESKTOP_MIB } else { BUSY_MIB };
        match (processes, used_mib) {
            (_, Some(mib)) if mib >= busy_mib => {
                Self::Busy(format!("busy, with {} GiB of its memory in use", mib >> 10))
            }
            (None, None) => Self::Unknown,
            _ => Self::Idle,
        }
    }

    pub(crate) fn is_busy(&self) -> bool {
        matches!(self, Self::Busy(_))
    }
}

/// Turns a job's entry, such as `train 4000`, into `"train (PID 4000)"`. The quotes matter:
/// [`Snapshot::anonymous`](crate::Snapshot::anonymous) removes quoted text from messages.
fn quoted_process(job: &str) -> String {
    match job.rsplit_once(' ').filter(|(_, pid)| pid.parse::<u32>().is_ok()) {
        Some((name, pid)) => format!("{:?}", format!("{name} (PID {pid})")),
        None => format!("{job:?}"),
    }
}

/// A known cause of peer access hangs on a pair's route, if there is one. Such hangs have frozen
/// whole hosts.
pub(crate) fn cause_of_hangs(
    topology: &Topology<'_>,
    from: &Device,
    to: &Device,
) -> Option<&'static str> {
    let is_nvlink = topology.nvlink_route(from, to).is_some();
    let mut logged = [from, to]
        .into_iter()
        .flat_map(|gpu| topology.chain(gpu.id))
        .flat_map(|id| topology.logged_of(id));
    if logged.any(|one| one.event().is_of_a_link() && one.event().is_nvlink() == is_nvlink) {
        return Some("the kernel has logged errors on their route");
    }
    let route = topology.route_with_gaps(from, to).filter(|_| !is_nvlink)?;
    if route.label().is_switched() {
        (!route.redirecting_ports().is_empty()).then_some("ACS redirects their traffic")
    } else {
        topology.translating_iommu(from).map(|_| "the IOMMU translates their addresses")
    }
}
