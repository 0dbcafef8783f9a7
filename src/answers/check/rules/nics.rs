//! What a job that spans machines needs: a port that is up near each GPU, and GPUDirect RDMA.

use itertools::Itertools;

use super::{Case, abridged, names, non_empty};
use crate::answers::check::{Code, Finding, Remedy, Severity};
use crate::topology::{Device, Label, RdmaSupport};

/// The NICs closest to a GPU, of those whose port is known. All below one switch are as close.
fn nearest<'a>(case: &Case<'a>, gpu: &Device) -> Vec<&'a Device> {
    let topology = case.topology;
    let closeness = |nic: &&Device| Some(topology.pcie_labels(gpu, nic)?.farthest.min(Label::Pxb));
    topology.nics().filter(|nic| topology.port(nic).known().is_some()).max_set_by_key(closeness)
}

pub(super) fn down(case: &Case<'_>) -> Option<Finding> {
    const CABLE: &str = "Check the cable, the switch's port and the subnet manager. If the NIC is \
        meant to be unused, pass `--allow nic-down`.";

    let topology = case.topology;
    let all_down =
        |nics: &[&Device]| !nics.is_empty() && nics.iter().all(|nic| topology.is_down(nic));
    let gpus = case.gpus().filter(|gpu| !topology.is_for_a_guest(gpu.id));
    let cut_off = gpus.map(|gpu| (gpu, nearest(case, gpu))).filter(|(_, nics)| all_down(nics));
    let cut_off = non_empty(cut_off)?;
    let nics = cut_off.iter().flat_map(|(_, nics)| nics).copied().collect_vec();
    if topology.gpus().iter().all(|gpu| all_down(&nearest(case, gpu))) {
        let summary = "No RDMA port near a GPU is up. That matters only to a job that spans \
            machines; `--expect ports=N` makes it a fault.";
        return Some(Finding::new(Code::NicDown, Severity::Note, summary).on(nics));
    }
    let gpus = cut_off.iter().map(|&(gpu, _)| gpu).collect_vec();
    let summary = format!(
        "No RDMA port is up near {}, while other GPUs have one, so jobs that span machines are slower.",
        names(&gpus)
    );
    let line = |(gpu, nics): &(&Device, Vec<&Device>)| format!("Down near {gpu}: {}.", names(nics));
    let finding = Finding::new(Code::NicDown, Severity::Warning, summary)
        .on(nics)
        .because(abridged(cut_off.iter().map(line)))
        .advise(Remedy::Lasting, CABLE)
        .advise(Remedy::Next, "See each port's state:")
        .run("rdma link");
    Some(finding)
}

pub(super) fn without_gpudirect(case: &Case<'_>) -> Option<Finding> {
    const LASTING: &str = "Load nvidia-peermem at boot, or install the open kernel modules, which \
        offer DMA-BUF on Linux 5.12 and later.";

    let topology = case.topology;
    if RdmaSupport::of(topology) != RdmaSupport::Missing {
        return None;
    }
    let could_use_it = |gpu: &&Device| {
        let is_supported = |name: &str| !name.contains("GeForce") && !name.contains("TITAN");
        let is_in_reach = |nic: &Device| {
            topology.is_up(nic) && topology.label(gpu, nic).is_some_and(Label::is_switched)
        };
        topology.has_nvidia_driver(gpu.id)
            && gpu.description().is_some_and(is_supported)
            && topology.nics().any(is_in_reach)
    };
    let gpus = non_empty(case.gpus().filter(could_use_it))?;
    let summary = format!(
        "The NICs beside {} cannot reach GPU memory, so data for other machines goes through the host.",
        names(&gpus)
    );
    let finding = Finding::new(Code::NoGpudirectRdma, Severity::Warning, summary)
        .on(gpus)
        .because(
            ["nvidia-peermem is not loaded, and the proprietary driver has no DMA-BUF.".into()],
        )
        .advise(Remedy::Lasting, LASTING)
        .advise(Remedy::Now, "Load the module, which needs NVIDIA's OFED:")
        .run("sudo modprobe nvidia-peermem");
    Some(finding)
}
