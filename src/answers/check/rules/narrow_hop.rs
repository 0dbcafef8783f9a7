//! The rule `narrow-hop`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "narrow-hop",
    severity: Severity::Warning,
    tests: &[Test::Host(narrow_hop)],
    summary: "A PCIe link between a GPU and the CPU is slower than the GPU's own link.",
    meaning: "The data of a GPU may cross several PCIe links to reach the CPU, and one of them is \
              a bottleneck. For example, an x16 card is behind a chipset that has an x4 link to \
              the CPU. If every GPU has the same limit, the machine was designed that way, and \
              this is only a note.",
    why: "The GPU's own link looks healthy, but its data must also pass through the slower link.",
    fix: "Move the card to a slot that is wired directly to the CPU.",
    without_root: "Use that GPU for the work that transfers the least data.",
};

fn narrow_hop(case: &Case<'_>) -> Option<Finding> {
    let (mut links, mut narrow) = (PoorLinks::new(), Vec::<Link>::new());
    for gpu in on_pcie(case) {
        let hops = case.topology.hops_above(gpu.id);
        let own = hops.last().and_then(|hop| hop.link());
        if let (Some(own), Some(hop)) = (own, Hop::narrowest(hops.into_iter()))
            && let Some(link) = hop.link().filter(|link| link.gb_per_s() < own.gb_per_s())
        {
            let problem = format!(
                "is {link} ({:.1} GB/s), but the GPU's own link is {own} ({:.1} GB/s)",
                link.gb_per_s(),
                own.gb_per_s()
            );
            links.entry(hop.identity()).or_insert((problem, Vec::new())).1.push(gpu);
            narrow.push(link);
        }
    }
    let link = *narrow.first()?;
    // All GPUs on the bus decide whether the limit is by design, including those that are not being
    // checked.
    let has_the_same = |id: FunctionId| {
        Hop::narrowest(case.topology.hops_above(id).into_iter()).and_then(Hop::link) == Some(link)
    };
    if case.topology.gpus_on_bus().count() > 1 && case.topology.gpus_on_bus().all(has_the_same) {
        let summary = format!(
            "Every GPU reaches the CPU through a {link} link, which is slower than the GPU's own \
             link. The machine was designed that way."
        );
        let finding = Finding::new(Code::NarrowHop, summary).with_severity(Severity::Note);
        return Some(finding.on(below(&links)).at(links.into_keys()));
    }
    let summary = format!(
        "A PCIe link between the CPU and {} is slower than the GPU's own link.",
        names(&below(&links))
    );
    let finding = Finding::new(Code::NarrowHop, summary)
        .advise(
            Remedy::Lasting,
            "Move the card to a slot that is wired directly to the CPU, if one is free.",
        )
        .advise(Remedy::Workaround, "Use that GPU for the work that transfers the least data.");
    Some(with_links(finding, &links))
}
