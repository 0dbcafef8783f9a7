//! The rule `iommu-translating`.

use super::acs_redirect::{ISOLATION_COST, KEEP_FOR_VMS};
use super::*;

pub(super) const RULE: Rule = Rule {
    code: "iommu-translating",
    severity: Severity::Warning,
    tests: &[Test::Host(translating), Test::Doubt(in_doubt)],
    summary: "The IOMMU translates the addresses of a GPU that uses peer access over PCIe.",
    meaning: "The IOMMU is the part of the CPU that checks and translates the memory addresses \
              that devices use. It is translating for this GPU: the GPU's IOMMU group has the \
              type `DMA` or `DMA-FQ`. If the live test has passed for all the affected GPU pairs, \
              this is only a note.",
    why: "On many machines the IOMMU then rejects transfers between GPUs, and NCCL hangs.",
    fix: "Boot with the kernel option `iommu=pt`, or on Arm with `iommu.passthrough=1`. This \
          weakens the isolation between devices, which a host of virtual machines needs.",
    without_root: "Set the environment variable that the report gives as the workaround, and send \
                   the report to the administrator.",
};

fn translating(case: &Case<'_>) -> Option<Finding> {
    const UNBIND: &str = "Stop all jobs and unbind the driver from the GPUs. Run this command, \
                          and then bind the driver again. The change lasts until the next reboot. \
                          Linux 6.1 refuses it if a GPU shares its IOMMU group with another \
                          device.";

    let mode = |gpu: &Device| case.topology.translating_iommu(gpu);
    let pairs = non_empty(case.pcie_pairs().filter(|(pair, _)| mode(pair.from()).is_some()))?;
    let gpus = pairs.iter().map(|(pair, _)| pair.from()).dedup().collect_vec();
    let modes = gpus.iter().filter_map(|gpu| mode(gpu)).sorted().dedup().join(", ");
    let lead = format!("The IOMMU translates the addresses of {} ({modes})", names(&gpus));

    if pairs.iter().all(|(pair, _)| pair.verdict() == Verdict::Ok) {
        let summary =
            format!("{lead}. That does no harm here: every affected GPU pair passed the test.");
        return Some(
            Finding::new(Code::IommuTranslating, summary).with_severity(Severity::Note).on(gpus),
        );
    }
    // Traffic between two ports of a switch reaches the IOMMU only if ACS redirects it there.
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
        return Some(finding.advise(Remedy::Lasting, KEEP_FOR_VMS));
    }
    let finding = finding
        .advise(Remedy::Lasting, format!("Boot with the kernel option {option}. {ISOLATION_COST}."))
        .advise(Remedy::NowWithCare, UNBIND)
        .run(format!("for g in {addresses}; do {write}; done"));
    Some(finding)
}

/// Whether the IOMMU's mode was read for every GPU.
pub(crate) fn was_read(case: &Case<'_>) -> bool {
    case.gpus().all(|gpu| case.topology.pci(gpu.id).iommu.is_settled())
}

fn in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let unread = !was_read(case) && case.pcie_pairs().next().is_some();
    unread.then(|| Unknown::limit("iommu", "whether the IOMMU translates the GPUs' addresses"))
}
