//! The rule `narrow-hop`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "narrow-hop",
    severity: Severity::Warning,
    tests: &[Test::Host(narrow_hop)],
    summary: "A PCIe link above a GPU is slower than the GPU's own link.",
    meaning: "For example, an x16 card sits behind a chipset that has an x4 link to the CPU. If \
        every GPU has the same limit, that is the machine's design, and only a note.",
    why: "The GPU's own link looks healthy, but all its data must pass the slower one.",
    fix: "Move the card to a slot that is wired directly to the CPU.",
    without_root: "Give that GPU the work that moves the least data.",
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
                "is {link} ({:.1} GB/s), where the GPU's own is {own} ({:.1} GB/s)",
                link.gb_per_s(),
                own.gb_per_s()
            );
            links.entry(hop.identity()).or_insert((problem, Vec::new())).1.push(gpu);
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
        let finding = Finding::new(Code::NarrowHop, summary).with_severity(Severity::Note);
        return Some(finding.on(below(&links)).at(links.into_keys()));
    }
    let summary =
        format!("A link above {} carries less than the GPU's own.", names(&below(&links)));
    let finding = Finding::new(Code::NarrowHop, summary)
        .advise(
            Remedy::Lasting,
            "Move the card to a slot that is wired straight to the CPU, if one is free.",
        )
        .advise(Remedy::Workaround, "Give that GPU the work that moves the least data.");
    Some(with_links(finding, &links))
}
