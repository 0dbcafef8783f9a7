//! The rule `iommu-translating`.

use super::acs_redirect::{COST, KEEP};
use super::*;

pub(super) const RULE: Rule = Rule {
    code: "iommu-translating",
    severity: Severity::Warning,
    tests: &[Test::Host(translating), Test::Doubt(in_doubt)],
    summary: "The IOMMU translates the addresses of a GPU that has a peer on PCIe.",
    meaning: "The GPU's IOMMU group has the type `DMA` or `DMA-FQ`. Once the live test has passed \
        for all such pairs, this is only a note.",
    why: "On many machines the IOMMU then rejects transfers between GPUs, and NCCL hangs.",
    fix: "Boot with `iommu=pt`, or on Arm with `iommu.passthrough=1`. This weakens the isolation \
        between devices, which a host of virtual machines needs.",
    without_root: "Set the variable that the report gives as the workaround, and send the report \
        to the operator.",
};

fn translating(case: &Case<'_>) -> Option<Finding> {
    const UNBIND: &str = "Stop all jobs, unbind the GPUs' driver, run this and bind it again. It lasts \
        until a reboot, and Linux 6.1 refuses it where a GPU shares its IOMMU group.";

    let mode = |gpu: &Device| case.topology.translating_iommu(gpu);
    let pairs = non_empty(case.pcie_pairs().filter(|(pair, _)| mode(pair.from()).is_some()))?;
    let gpus = pairs.iter().map(|(pair, _)| pair.from()).dedup().collect_vec();
    let modes = gpus.iter().filter_map(|gpu| mode(gpu)).sorted().dedup().join(", ");
    let lead = format!("The IOMMU translates the addresses of {} ({modes})", names(&gpus));

    if pairs.iter().all(|(pair, _)| pair.verdict() == Verdict::Ok) {
        let summary = format!("{lead}. No pair that relies on peer access suffers from it.");
        return Some(
            Finding::new(Code::IommuTranslating, summary).with_severity(Severity::Note).on(gpus),
        );
    }
    // Traffic that turns at a switch meets the IOMMU only if ACS sends it there.
    let exposed = pairs
        .iter()
        .filter(|(_, route)| !route.label().is_switched() || !route.redirecting_ports().is_empty());
    let addresses = gpus.iter().filter_map(|gpu| gpu.bus_id()).join(" ");
    let summary = format!("{lead}, and can reject peer traffic that reaches the CPU.");
    let option = if case.topology.snapshot.host.cpu.architecture.get() == Some(Architecture::Arm) {
        "iommu.passthrough=1"
    } else {
        "iommu=pt"
    };
    let write = "echo identity | sudo tee /sys/bus/pci/devices/$g/iommu_group/type";
    let finding = Finding::new(Code::IommuTranslating, summary)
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
pub(crate) fn was_read(case: &Case<'_>) -> bool {
    case.gpus().all(|gpu| case.topology.pci(gpu.id).iommu.is_settled())
}

fn in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let unread = !was_read(case) && case.pcie_pairs().next().is_some();
    unread.then(|| Unknown::limit("iommu", "whether the IOMMU translates"))
}
