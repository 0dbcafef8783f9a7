//! Finds the GPUs and pairs that use a link, and quotes the kernel log about it.

use super::*;

/// The checked GPUs that are this PCI function, or are below it in the PCIe tree.
pub(crate) fn gpus_at<'a>(case: &Case<'a>, id: FunctionId) -> Vec<&'a Device> {
    case.gpus().filter(|gpu| case.topology.chain(gpu.id).contains(&id)).collect()
}

/// The pairs whose traffic may pass through a PCI function, over NVLink or over PCIe.
pub(crate) fn pairs_through<'a>(case: &Case<'a>, id: FunctionId, nvlink: bool) -> Vec<&'a Pair> {
    if nvlink {
        let is_switch = case.topology.pci(id).is_nvswitch();
        let pairs = case.report.pairs().iter().filter(|pair| pair.is_nvlink());
        return pairs
            .filter(|pair| is_switch || pair.from().id == id || pair.to().id == id)
            .collect();
    }
    let passing = case
        .pcie_pairs()
        .filter(|(_, route)| route.hops().any(|hop| hop.function == id || hop.port == Some(id)));
    passing.map(|(pair, _)| pair).collect()
}

/// Quotes an event from the kernel log, as a line of evidence.
pub(crate) fn quote(case: &Case<'_>, logged: &Logged) -> String {
    let what = match logged.event() {
        Event::Xid(code) | Event::NonfatalXid(code) => format!("Xid {code}"),
        Event::AfterXid(code) => format!("a job was ended by Xid {code}"),
        Event::Recovery(_) => "Xid 154".into(),
        Event::SwitchXid(code) => format!("SXid {code}"),
        Event::FellOffBus => "it fell off the bus".into(),
        Event::StartFailed => "it failed to start".into(),
        Event::NoAddressSpace => {
            "the firmware gave no address to one of its BARs (memory windows)".into()
        }
        Event::FatalAer => "a fatal PCIe error".into(),
        Event::Other => "a message".into(),
        Event::IommuFault => "an IOMMU fault".into(),
        Event::UncorrectedAer => "an uncorrected PCIe error".into(),
    };
    let times = if logged.times > 1 { format!(", {} times", logged.times) } else { String::new() };
    let (id, line) = (logged.function, &logged.line);
    format!("{}, {what}{times}: {line}", case.name_with_address(id.into()))
}

pub(crate) fn on_links_of(case: &Case<'_>, gpus: &[&Device], finding: Finding) -> Finding {
    let pairs = case.report.pairs().iter().filter(|pair| pair.is_nvlink());
    let pairs = pairs.filter(|pair| gpus.contains(&pair.from()) || gpus.contains(&pair.to()));
    finding.on_pairs(pairs).blaming(gpus.iter().map(|gpu| gpu.id))
}

/// How many NVLinks a GPU has up. `None` in MIG mode, which shows all links as down, and for a lost
/// GPU, which has its own finding.
pub(crate) fn links_up(case: &Case<'_>, device: &Device) -> Option<u32> {
    let topology = case.topology;
    topology.nvlinks_up(device).filter(|_| {
        !topology.state(device).is_unresponsive() && !topology.state(device).is_in_mig()
    })
}

/// The NICs closest to a GPU, among those whose port state is known. All NICs below the same switch
/// count as equally close.
pub(crate) fn nearest_nics<'a>(case: &Case<'a>, gpu: &Device) -> Vec<&'a Device> {
    let topology = case.topology;
    let closeness = |nic: &&Device| Some(topology.pcie_labels(gpu, nic)?.farthest.min(Label::Pxb));
    topology.nics().filter(|nic| topology.port(nic).known().is_some()).max_set_by_key(closeness)
}

/// The checked GPUs, plus the GPUs whose PCI addresses appear only in a pasted kernel log.
pub(crate) fn logged_or_checked(case: &Case<'_>) -> BTreeSet<FunctionId> {
    let snapshot = case.topology.snapshot;
    let logged = snapshot.kernel_log.items().iter().map(|logged| FunctionId::from(logged.function));
    let unlisted = logged.filter(|&id| {
        !snapshot.origin.has_sysfs() && case.topology.gpus().iter().all(|gpu| gpu.id != id)
    });
    case.gpus().map(|gpu| gpu.id).chain(unlisted).collect()
}
