//! PCIe links that carry less than they could.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Case, abridged, names};
use crate::answers::Unknown;
use crate::answers::check::{Code, Finding, Remedy, Severity};
use crate::snapshot::{FunctionId, Link};
use crate::topology::{Device, Hop};
use crate::util::words;

/// What is wrong with each link, and the devices below it.
type Complaints<'a> = BTreeMap<FunctionId, (String, Vec<&'a Device>)>;

pub(super) fn degraded(case: &Case<'_>) -> Option<Finding> {
    const RESEAT: &str = "With the power off, reseat the card and any riser or cable. Then check the \
        slot's bifurcation and speed in the firmware.";
    const REPORT: &str = "This is a VM, so give its operator this report, or move to another host.";

    let mut complaints = Complaints::new();
    for device in on_pcie(case).chain(case.topology.nics()) {
        for hop in case.topology.hops_above(device.id) {
            if let Some(complaint) =
                shortfall(hop).or_else(|| narrower_than_equals(case, device, hop))
            {
                complaints.entry(hop.identity()).or_insert((complaint, Vec::new())).1.push(device);
            }
        }
    }
    let (&port, _) = complaints.first_key_value()?;
    let crossing = case
        .pcie_pairs()
        .filter(|(_, route)| route.hops().any(|hop| complaints.contains_key(&hop.identity())));
    let summary = format!(
        "{} above {} trained too low.",
        words::count(complaints.len(), "PCIe link"),
        names(&devices(&complaints))
    );
    let finding = Finding::new(Code::LinkDegraded, Severity::Warning, summary)
        .on_pairs(crossing.map(|(pair, _)| pair))
        .advise(Remedy::Lasting, if case.topology.is_virtual() { REPORT } else { RESEAT })
        .advise(Remedy::First, "Confirm it, and look for errors on the link:")
        .run(format!("sudo lspci -vv -s {port} | grep -E 'Lnk(Cap|Sta)|CESta'"));
    Some(listing(finding, &complaints))
}

fn shortfall(hop: Hop<'_>) -> Option<String> {
    let (capable, link) = (hop.capable()?, hop.link()?);
    if link.width < capable.width {
        return Some(format!("is x{}, and both ends can do x{}", link.width, capable.width));
    }
    let slow = hop.at_work().filter(|link| link.generation < capable.generation)?;
    let when = if hop.loaded().is_some() { " under load" } else { "" };
    Some(format!(
        "stays at Gen{}{when}, and both ends can do Gen{}",
        slow.generation, capable.generation
    ))
}

/// A guest sees a device's own link, but not its slot. Its equals show what that could do.
fn narrower_than_equals(case: &Case<'_>, device: &Device, hop: Hop<'_>) -> Option<String> {
    if !case.topology.is_virtual() || hop.function != device.id || hop.capable().is_some() {
        return None;
    }
    let width = |hop: Hop<'_>| Some(hop.lower_end()?.current.width);
    let equals = case.topology.of_same_model(device.id);
    let widest = equals.filter_map(|id| width(*case.topology.hops_above(id).last()?)).max()?;
    let width = width(hop)?;
    (width < widest).then(|| format!("is x{width}, where another of its model has x{widest}"))
}

pub(super) fn narrow_hop(case: &Case<'_>) -> Option<Finding> {
    let (mut complaints, mut narrow) = (Complaints::new(), Vec::<Link>::new());
    for gpu in on_pcie(case) {
        let hops = case.topology.hops_above(gpu.id);
        let own = hops.last().and_then(|hop| hop.link());
        if let (Some(own), Some(hop)) = (own, Hop::narrowest(hops.into_iter()))
            && let Some(link) = hop.link().filter(|link| link.gb_per_s() < own.gb_per_s())
        {
            let complaint = format!(
                "is {link} ({:.1} GB/s), where the GPU's own is {own} ({:.1} GB/s)",
                link.gb_per_s(),
                own.gb_per_s()
            );
            complaints.entry(hop.identity()).or_insert((complaint, Vec::new())).1.push(gpu);
            narrow.push(link);
        }
    }
    let link = *narrow.first()?;
    // The design is that of the whole machine, whichever GPUs are being checked.
    let has_the_same = |id: FunctionId| {
        Hop::narrowest(case.topology.hops_above(id).into_iter()).and_then(Hop::link) == Some(link)
    };
    if case.topology.gpus_on_bus().count() > 1 && case.topology.gpus_on_bus().all(has_the_same) {
        let summary = format!(
            "Every GPU has a {link} link above it, which carries less than its own. That is the design."
        );
        let finding = Finding::new(Code::NarrowHop, Severity::Note, summary);
        return Some(finding.on(devices(&complaints)).at(complaints.into_keys()));
    }
    let summary =
        format!("A link above {} carries less than the GPU's own.", names(&devices(&complaints)));
    let finding = Finding::new(Code::NarrowHop, Severity::Warning, summary)
        .advise(
            Remedy::Lasting,
            "Move the card to a slot that is wired straight to the CPU, if one is free.",
        )
        .advise(Remedy::Workaround, "Give that GPU the work that moves the least data.");
    Some(listing(finding, &complaints))
}

pub(super) fn in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let unread = on_pcie(case).flat_map(|gpu| case.topology.hops_above(gpu.id)).any(Hop::is_unread);
    unread.then(|| Unknown::limit("pcie-links", "whether the PCIe links have their full width"))
}

/// The GPUs whose data goes over their PCIe link. A lost one's link says nothing.
fn on_pcie<'a>(case: &Case<'a>) -> impl Iterator<Item = &'a Device> + use<'a> {
    let topology = case.topology;
    case.gpus().filter(|gpu| !topology.bypasses_pcie(gpu) && !topology.is_lost(gpu))
}

fn devices<'a>(complaints: &Complaints<'a>) -> Vec<&'a Device> {
    let all = complaints.values().flat_map(|(_, devices)| devices.iter().copied());
    all.unique_by(|device| (device.kind, device.number)).collect()
}

fn listing(finding: Finding, complaints: &Complaints<'_>) -> Finding {
    let line = |(port, (complaint, devices)): (&FunctionId, &(String, Vec<&Device>))| {
        format!("The link at {port}, above {}, {complaint}.", names(devices))
    };
    finding
        .because(abridged(complaints.iter().map(line)))
        .blaming(devices(complaints).iter().map(|device| device.id))
        .at(complaints.keys().copied())
}
