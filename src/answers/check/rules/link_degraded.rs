//! The rule `link-degraded`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "link-degraded",
    severity: Severity::Warning,
    tests: &[Test::Host(degraded), Test::Doubt(in_doubt), Test::Host(slow)],
    summary: "A link runs at less than its full width or speed.",
    meaning: "A PCIe link has fewer lanes than both of its ends support, or stays at a lower \
        generation under load. A GPU that idles at Gen1 is normal. In a virtual machine, topo \
        compares the link with those of the same model. An NVLink counts if it runs at under 85% \
        of the product's rate.",
    why: "Every transfer over this link is slower, and the slowest GPU sets the speed of the \
        whole job.",
    fix: "Power the machine off, and reseat the card and any riser or cable. Then check the \
        slot's settings in the firmware.",
    without_root: "Leave that GPU out of the job. If you rent the machine, ask for another one.",
};

fn degraded(case: &Case<'_>) -> Option<Finding> {
    const RESEAT: &str = "With the power off, reseat the card and any riser or cable. Then check the \
        slot's bifurcation and speed in the firmware.";
    const REPORT: &str = "This is a VM, so give its operator this report, or move to another host.";

    let mut links = PoorLinks::new();
    for device in on_pcie(case).chain(case.topology.nics()) {
        for hop in case.topology.hops_above(device.id) {
            if let Some(problem) =
                shortfall(hop).or_else(|| narrower_than_equals(case, device, hop))
            {
                links.entry(hop.identity()).or_insert((problem, Vec::new())).1.push(device);
            }
        }
    }
    let (&port, _) = links.first_key_value()?;
    let crossing = case
        .pcie_pairs()
        .filter(|(_, route)| route.hops().any(|hop| links.contains_key(&hop.identity())));
    let summary = format!(
        "{} above {} trained too low.",
        words::count(links.len(), "PCIe link"),
        names(&below(&links))
    );
    let finding = Finding::new(Code::LinkDegraded, summary)
        .on_pairs(crossing.map(|(pair, _)| pair))
        .advise(Remedy::Lasting, if case.topology.is_virtual() { REPORT } else { RESEAT })
        .advise(Remedy::First, "Confirm it, and look for errors on the link:")
        .run(format!("sudo lspci -vv -s {port} | grep -E 'Lnk(Cap|Sta)|CESta'"));
    Some(with_links(finding, &links))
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

fn in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let unread = on_pcie(case).flat_map(|gpu| case.topology.hops_above(gpu.id)).any(Hop::is_unread);
    unread.then(|| Unknown::limit("pcie-links", "whether the PCIe links have their full width"))
}

/// Links that are up, at a rate far under the product's or that of another GPU of the model.
fn slow(case: &Case<'_>) -> Option<Finding> {
    const SHARE: f64 = 0.85;
    const RETRAIN: &str = "Drain the machine and power it off and on, so that the links train again. \
        If they stay slow, have the board or the bridge serviced.";

    let topology = case.topology;
    let rate = |gpu: &Device| {
        let rate = topology.nvlink_mb_per_s(gpu).filter(|&rate| rate > 0);
        rate.filter(|_| links_up(case, gpu) > Some(0))
    };
    let (mut gpus, mut evidence) = (Vec::new(), Vec::new());
    for gpu in case.gpus() {
        let equals = topology.gpus().iter().filter(|other| other.description == gpu.description);
        let in_gb = |mb_per_s: u32| f64::from(mb_per_s) / 1e3;
        let Some(own) = rate(gpu).map(in_gb) else { continue };
        let best = equals.filter_map(rate).max().map_or(own, in_gb);
        let reference = match topology.product(gpu) {
            _ if own < SHARE * best => format!("another of its model has {best}"),
            Some(Product { name, link_gb_per_s: Some(due), .. }) if own < SHARE * due => {
                format!("a healthy {name} has {due}")
            }
            _ => continue,
        };
        gpus.push(gpu);
        evidence.push(format!("{gpu}: {own} GB/s a link, where {reference}."));
    }
    let gpus = non_empty(gpus)?;
    let summary = format!("NVLinks of {} trained too low.", names(&gpus));
    let finding = Finding::new(Code::LinkDegraded, summary);
    Some(
        on_links_of(case, &gpus, finding)
            .because(abridged(evidence))
            .advise(Remedy::Lasting, RETRAIN),
    )
}
