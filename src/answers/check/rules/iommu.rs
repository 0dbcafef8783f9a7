//! What stands between a GPU and its peer's addresses: the IOMMU, and a small BAR1.

use itertools::Itertools;

use super::acs::{COST, redirecting};
use super::{Case, names, non_empty};
use crate::answers::Unknown;
use crate::answers::check::{Code, Finding, Remedy, Severity, Verdict};
use crate::topology::Device;

pub(super) fn translating(case: &Case<'_>) -> Option<Finding> {
    const UNBIND: &str = "Stop all jobs, unbind the GPUs' driver, run this and bind it again. It lasts \
        until a reboot, and Linux 6.1 refuses it where a GPU shares its IOMMU group.";

    let mode =
        |gpu: &Device| case.topology.iommu(gpu.id).known().filter(|mode| mode.starts_with("DMA"));
    let pairs = non_empty(case.pcie_pairs().filter(|(pair, _)| mode(pair.from()).is_some()))?;
    let gpus = pairs.iter().map(|(pair, _)| pair.from()).dedup().collect_vec();
    let modes = gpus.iter().filter_map(|gpu| mode(gpu)).sorted().dedup().join(", ");
    let lead = format!("The IOMMU translates the addresses of {} ({modes})", names(&gpus));

    if pairs.iter().all(|(pair, _)| pair.verdict() == Verdict::Ok) {
        let summary = format!("{lead}. No pair that relies on peer access suffers from it.");
        return Some(Finding::new(Code::IommuTranslating, Severity::Note, summary).on(gpus));
    }
    // Traffic that turns at a switch meets the IOMMU only if ACS sends it there.
    let exposed = pairs
        .iter()
        .filter(|(_, route)| !route.label().is_switched() || !redirecting(route).is_empty());
    let addresses = gpus.iter().filter_map(|gpu| gpu.bus_id()).join(" ");
    let summary = format!("{lead}, and can reject peer traffic that reaches the CPU.");
    let option = if case.topology.is_arm() { "iommu.passthrough=1" } else { "iommu=pt" };
    let write = "echo identity | sudo tee /sys/bus/pci/devices/$g/iommu_group/type";
    let finding = Finding::new(Code::IommuTranslating, Severity::Warning, summary)
        .on(gpus)
        .on_pairs(exposed.map(|(pair, _)| *pair))
        .advise(Remedy::Lasting, format!("Boot with {option}. {COST}."))
        .advise(Remedy::Now, UNBIND)
        .run(format!("for g in {addresses}; do {write}; done"));
    Some(finding.or_avoid_peer_access())
}

/// Whether the IOMMU's mode was read for every GPU.
pub(in crate::answers::check) fn was_read(case: &Case<'_>) -> bool {
    case.gpus().all(|gpu| case.topology.iommu(gpu.id).is_settled())
}

pub(super) fn in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let unread = !was_read(case) && case.pcie_pairs().next().is_some();
    unread.then(|| Unknown::limit("iommu", "whether the IOMMU translates"))
}

pub(super) fn small_bar1(case: &Case<'_>) -> Option<Finding> {
    const ENABLE: &str =
        "If pairs on PCIe fail, turn on Resizable BAR and Above 4G Decoding in the firmware.";

    let small = |gpu: &Device| -> Option<u64> {
        let bar1 = case.topology.bar1_mib(gpu.id).get()?;
        (bar1 < case.topology.memory_mib(gpu).get()?).then_some(bar1)
    };
    let pairs = case.pcie_pairs().map(|(pair, _)| pair);
    let pairs = non_empty(pairs.filter(|pair| small(pair.to()).is_some()))?;
    let gpus = pairs.iter().map(|pair| pair.to()).unique_by(|gpu| gpu.id).collect_vec();
    let sizes = gpus.iter().filter_map(|gpu| small(gpu)).sorted().dedup().join(" or ");
    let summary = format!(
        "BAR1 of {} is {sizes} MiB, less than its memory. That alone is no fault, but some drivers \
         reach a peer only through it.",
        names(&gpus)
    );
    let mut finding = Finding::new(Code::SmallBar1, Severity::Note, summary);
    if pairs.iter().any(|pair| pair.verdict().is_fault()) {
        finding = finding.advise(Remedy::Lasting, ENABLE);
    }
    Some(finding.on_pairs(pairs).blaming(gpus.iter().map(|gpu| gpu.id)))
}
