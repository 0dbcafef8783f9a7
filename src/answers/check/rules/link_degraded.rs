//! The rule `link-degraded`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "link-degraded",
    severity: Severity::Warning,
    tests: &[Test::Host(degraded), Test::Doubt(in_doubt), Test::Host(slow)],
    summary: "A PCIe link or an NVLink runs at less than its full width or speed.",
    meaning: "A PCIe link uses fewer lanes than both of its ends support, or stays at a lower \
              PCIe generation under load. It is normal for an idle GPU to drop to Gen1. In a \
              virtual machine, topo compares the link with the links of other devices of the same \
              model. An NVLink is reported if it runs at less than 85% of the normal rate for the \
              GPU model.",
    why: "Every transfer over this link is slower, and the slowest GPU sets the speed of the \
          whole job.",
    fix: "For a PCIe link, power the machine off, and reseat the card and any riser or cable. \
          Then check the slot's settings in the firmware. For an NVLink, power the machine off \
          and on, and have the board or the NVLink bridge repaired if the link stays slow.",
    without_root: "Exclude that GPU from the job. If you rent the machine, ask for another one.",
};

fn degraded(case: &Case<'_>) -> Option<Finding> {
    const RESEAT: &str = "Power the machine off, and reseat the card and any riser or cable. Then \
                          check the slot's bifurcation (lane split) and speed settings in the \
                          firmware.";
    const REPORT: &str =
        "This is a VM. Send this report to the host's administrator, or move to another host.";

    let mut links = PoorLinks::new();
    for device in on_pcie(case).chain(case.topology.nics()) {
        for hop in case.topology.hops_above(device.id) {
            if let Some(problem) =
                shortfall(hop).or_else(|| narrower_than_same_model(case, device, hop))
            {
                links.entry(hop.identity()).or_insert((problem, Vec::new())).1.push(device);
            }
        }
    }
    let (&port, _) = links.first_key_value()?;
    let rail_test = case
        .pcie_pairs()
        .filter(|(_, route)| route.hops().any(|hop| links.contains_key(&hop.identity())));
    let summary = format!(
        "{} between the CPU and {} negotiated less than full width or speed.",
        words::count(links.len(), "PCIe link"),
        names(&below(&links))
    );
    let finding = Finding::new(Code::LinkDegraded, summary)
        .on_pairs(rail_test.map(|(pair, _)| pair))
        .advise(Remedy::Lasting, if case.topology.is_virtual() { REPORT } else { RESEAT })
        .advise(Remedy::First, "Confirm the link's width and speed, and look for errors on it:")
        .run(format!("sudo lspci -vv -s {port} | grep -E 'Lnk(Cap|Sta)|CESta'"));
    Some(with_links(finding, &links))
}

fn shortfall(hop: Hop<'_>) -> Option<String> {
    let (capable, link) = (hop.capable()?, hop.link()?);
    if link.width < capable.width {
        return Some(format!("is x{}, but both ends support x{}", link.width, capable.width));
    }
    let slow = hop.when_active().filter(|link| link.generation < capable.generation)?;
    let when = if hop.loaded().is_some() { " under load" } else { "" };
    Some(format!(
        "stays at Gen{}{when}, but both ends support Gen{}",
        slow.generation, capable.generation
    ))
}

/// A VM sees the link of a device, but not what its slot supports. Other devices of the same model
/// show which width to expect.
fn narrower_than_same_model(case: &Case<'_>, device: &Device, hop: Hop<'_>) -> Option<String> {
    if !case.topology.is_virtual() || hop.function != device.id || hop.capable().is_some() {
        return None;
    }
    let width = |hop: Hop<'_>| Some(hop.lower_end()?.current.width);
    let same_model = case.topology.of_same_model(device.id);
    let widest = same_model.filter_map(|id| width(*case.topology.hops_above(id).last()?)).max()?;
    let width = width(hop)?;
    (width < widest)
        .then(|| format!("is x{width}, but another device of the same model has x{widest}"))
}

fn in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let unread = on_pcie(case).flat_map(|gpu| case.topology.hops_above(gpu.id)).any(Hop::is_unread);
    unread.then(|| Unknown::limit("pcie-links", "whether the PCIe links have their full width"))
}

/// Finds NVLinks that are up, but much slower than the product's rate or than those of another GPU
/// of the same model.
fn slow(case: &Case<'_>) -> Option<Finding> {
    const SHARE: f64 = 0.85;
    const RETRAIN: &str = "Drain the machine and power it off and on, so that the links are set \
                           up again. If they stay slow, have the board or the NVLink bridge \
                           repaired.";

    let topology = case.topology;
    let rate = |gpu: &Device| {
        let rate = topology.nvlink_mb_per_s(gpu).filter(|&rate| rate > 0);
        rate.filter(|_| links_up(case, gpu) > Some(0))
    };
    let (mut gpus, mut evidence) = (Vec::new(), Vec::new());
    for gpu in case.gpus() {
        let same_model =
            topology.gpus().iter().filter(|other| other.description == gpu.description);
        let in_gb = |mb_per_s: u32| f64::from(mb_per_s) / 1e3;
        let Some(own) = rate(gpu).map(in_gb) else { continue };
        let best = same_model.filter_map(rate).max().map_or(own, in_gb);
        let reference = match topology.product(gpu) {
            _ if own < SHARE * best => format!("another GPU of the same model has {best} GB/s"),
            Some(Product { name, link_gb_per_s: Some(expected), .. }) if own < SHARE * expected => {
                format!("a healthy {name} has {expected} GB/s")
            }
            _ => continue,
        };
        gpus.push(gpu);
        evidence.push(format!("{gpu}: each link runs at {own} GB/s, but {reference}."));
    }
    let gpus = non_empty(gpus)?;
    let summary = format!("The NVLinks of {} run below their full speed.", names(&gpus));
    let finding = Finding::new(Code::LinkDegraded, summary);
    Some(
        on_links_of(case, &gpus, finding)
            .because(abridged(evidence))
            .advise(Remedy::Lasting, RETRAIN),
    )
}
