//! The rule `small-bar1`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "small-bar1",
    severity: Severity::Note,
    tests: &[Test::Host(small_bar1)],
    summary: "A GPU shows only a small part of its memory on PCIe.",
    meaning: "BAR1 is the window through which other devices reach a GPU's memory. It is smaller \
        than that memory, or smaller than on another GPU of the same model.",
    why: "Most such machines work. Some drivers reach a peer only through BAR1, so it is a \
        suspect if pairs on PCIe fail.",
    fix: "If pairs fail, turn on Resizable BAR and Above 4G Decoding in the firmware.",
    without_root: "If pairs fail, set the variable that the report gives as the workaround. \
        Otherwise do nothing.",
};

fn small_bar1(case: &Case<'_>) -> Option<Finding> {
    const ENABLE: &str =
        "If pairs on PCIe fail, turn on Resizable BAR and Above 4G Decoding in the firmware.";

    let topology = case.topology;
    let bar1 = |id: FunctionId| topology.pci(id).bar1_mib.get();
    let under_memory = |gpu: &Device| {
        bar1(gpu.id).is_some() && bar1(gpu.id) < topology.state(gpu).memory_mib.get()
    };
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
    let mut finding = Finding::new(Code::SmallBar1, summary);
    // A larger BAR1 does not cure a driver that claims what the cards cannot do.
    if pairs.iter().any(|pair| pair.verdict().is_fault())
        && false_peer_claim::false_claim(case).is_none()
    {
        finding = finding.advise(Remedy::Lasting, ENABLE);
    }
    Some(finding.on_pairs(pairs).blaming(gpus.iter().map(|gpu| gpu.id)))
}
