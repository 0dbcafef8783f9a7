//! Collects the PCIe links that are too slow, with the devices below each.

use super::*;

/// What is wrong with each link, and the devices below it.
pub(crate) type PoorLinks<'a> = BTreeMap<FunctionId, (String, Vec<&'a Device>)>;

/// The GPUs whose data goes over their PCIe link. Lost GPUs are left out, because their link state
/// is meaningless.
pub(crate) fn on_pcie<'a>(case: &Case<'a>) -> impl Iterator<Item = &'a Device> + use<'a> {
    let topology = case.topology;
    case.gpus().filter(|gpu| !topology.bypasses_pcie(gpu) && !topology.state(gpu).is_lost())
}

pub(crate) fn below<'a>(links: &PoorLinks<'a>) -> Vec<&'a Device> {
    let all = links.values().flat_map(|(_, devices)| devices.iter().copied());
    all.unique_by(|device| (device.kind, device.number)).collect()
}

pub(crate) fn with_links(finding: Finding, links: &PoorLinks<'_>) -> Finding {
    let line = |(port, (problem, devices)): (&FunctionId, &(String, Vec<&Device>))| {
        format!("The link at {port}, which leads to {}, {problem}.", names(devices))
    };
    finding
        .because(abridged(links.iter().map(line)))
        .blaming(below(links).iter().map(|device| device.id))
        .at(links.keys().copied())
}
