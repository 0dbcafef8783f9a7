//! The rule `small-bar1`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "small-bar1",
    severity: Severity::Note,
    tests: &[Test::Host(small_bar1)],
    summary: "A GPU exposes only a small part of its memory on PCIe (BAR1).",
    meaning: "BAR1 is the address window through which other PCIe devices reach a GPU's memory. \
              Here it is smaller than that memory, or smaller than BAR1 of another GPU of the \
              same model.",
    why: "Most such machines work. But some drivers reach another GPU's memory only through BAR1, \
          so it is a possible cause if GPU pairs on PCIe fail.",
    fix: "If GPU pairs fail, turn on Resizable BAR and Above 4G Decoding in the firmware (BIOS) \
          settings.",
    without_root: "If GPU pairs fail, set the environment variable that the report gives as the \
                   workaround. Otherwise, do nothing.",
};

fn small_bar1(case: &Case<'_>) -> Option<Finding> {
    const ENABLE: &str =
        "If GPU pairs on PCIe fail, turn on Resizable BAR and Above 4G Decoding in the firmware.";

    let topology = case.topology;
    let bar1 = |id: FunctionId| topology.pci(id).bar1_mib.get();
    let under_memory = |gpu: &Device| {
        bar1(gpu.id).is_some() && bar1(gpu.id) < topology.state(gpu).memory_mib.get()
    };
    let larger_on_same_model = |gpu: &Device| {
        let own = bar1(gpu.id)?;
        topology.of_same_model(gpu.id).filter_map(bar1).max().filter(|&other| other > own)
    };
    let pairs = case.pcie_pairs().map(|(pair, _)| pair);
    let pairs = pairs.filter(|pair| under_memory(pair.to())).collect_vec();
    let is_small = |gpu: &&Device| {
        larger_on_same_model(gpu).is_some() || pairs.iter().any(|pair| pair.to() == *gpu)
    };
    let gpus = non_empty(case.gpus().filter(is_small))?;
    let sizes = gpus.iter().filter_map(|gpu| bar1(gpu.id)).sorted().dedup().join(" or ");
    let than = match gpus.iter().find_map(|gpu| larger_on_same_model(gpu)) {
        Some(other) => format!("but another GPU of the same model has {other} MiB"),
        None => "which is less than the GPU's memory".into(),
    };
    let summary = format!(
        "BAR1 of {} is {sizes} MiB, {than}. That alone is not a fault, but some drivers reach \
         another GPU's memory only through this PCIe window.",
        names(&gpus)
    );
    let mut finding = Finding::new(Code::SmallBar1, summary);
    // A larger BAR1 does not help if the driver claims peer access that the cards do not support.
    if pairs.iter().any(|pair| pair.verdict().is_fault())
        && false_peer_claim::false_claim(case).is_none()
    {
        finding = finding.advise(Remedy::Lasting, ENABLE);
    }
    Some(finding.on_pairs(pairs).blaming(gpus.iter().map(|gpu| gpu.id)))
}
