//! What stands between a GPU and its peer's addresses: the IOMMU, and a small BAR1.

use itertools::Itertools;

use super::acs::{COST, KEEP};
use super::claims::false_claim;
use super::{Case, names, non_empty};
use crate::answers::Unknown;
use crate::answers::check::{Code, Finding, Remedy, Severity, Verdict};
use crate::snapshot::FunctionId;
use crate::topology::Device;

pub(super) fn translating(case: &Case<'_>) -> Option<Finding> {
    const UNBIND: &str = "Stop all jobs, unbind the GPUs' driver, run this and bind it again. It lasts \
        until a reboot, and Linux 6.1 refuses it where a GPU shares its IOMMU group.";

    let mode = |gpu: &Device| case.topology.translating_iommu(gpu);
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
        .filter(|(_, route)| !route.label().is_switched() || !route.redirecting_ports().is_empty());
    let addresses = gpus.iter().filter_map(|gpu| gpu.bus_id()).join(" ");
    let summary = format!("{lead}, and can reject peer traffic that reaches the CPU.");
    let option = if case.topology.is_arm() { "iommu.passthrough=1" } else { "iommu=pt" };
    let write = "echo identity | sudo tee /sys/bus/pci/devices/$g/iommu_group/type";
    let finding = Finding::new(Code::IommuTranslating, Severity::Warning, summary)
        .on(gpus)
        .on_pairs(exposed.map(|(pair, _)| *pair))
        .or_avoid_peer_access();
    if case.hosts_guests() {
        return Some(finding.advise(Remedy::Lasting, KEEP));
    }
    let finding = finding
        .advise(Remedy::Lasting, format!("Boot with {option}. {COST}."))
        .advise(Remedy::Surgery, UNBIND)
        .run(format!("for g in {addresses}; do {write}; done"));
    Some(finding)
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

    let topology = case.topology;
    let bar1 = |id: FunctionId| topology.bar1_mib(id).get();
    let under_memory =
        |gpu: &Device| bar1(gpu.id).is_some() && bar1(gpu.id) < topology.memory_mib(gpu).get();
    let larger_equal = |gpu: &Device| {
        let own = bar1(gpu.id)?;
        topology.of_same_model(gpu.id).filter_map(bar1).max().filter(|&other| other > own)
    };
    let pairs = case.pcie_pairs().map(|(pair, _)| pair);
    let pairs = pairs.filter(|pair| under_memory(pair.to())).collect_vec();
    let is_small =
        |gpu: &&Device| larger_equal(gpu).is_some() || pairs.iter().any(|pair| pair.to() == *gpu);
    let gpus = non_empty(case.gpus().filter(is_small))?;
    let sizes = gpus.iter().filter_map(|gpu| bar1(gpu.id)).sorted().dedup().join(" or ");
    let than = match gpus.iter().find_map(|gpu| larger_equal(gpu)) {
        Some(other) => format!("where another of its model has {other}"),
        None => "less than its memory".into(),
    };
    let summary = format!(
        "BAR1 of {} is {sizes} MiB, {than}. That alone is no fault, but some drivers reach a peer \
         only through it.",
        names(&gpus)
    );
    let mut finding = Finding::new(Code::SmallBar1, Severity::Note, summary);
    // A larger BAR1 does not cure a driver that claims what the cards cannot do.
    if pairs.iter().any(|pair| pair.verdict().is_fault()) && false_claim(case).is_none() {
        finding = finding.advise(Remedy::Lasting, ENABLE);
    }
    Some(finding.on_pairs(pairs).blaming(gpus.iter().map(|gpu| gpu.id)))
}
