//! The rule `order-differs`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "order-differs",
    severity: Severity::Note,
    tests: &[Test::Host(order)],
    summary: "CUDA numbers the GPUs differently from nvidia-smi.",
    meaning: "CUDA puts the fastest GPU first, while nvidia-smi and topo order the GPUs by PCI \
              address.",
    why: "CUDA_VISIBLE_DEVICES=1 may select a different GPU from the one that nvidia-smi calls \
          GPU 1.",
    fix: "Set CUDA_DEVICE_ORDER=PCI_BUS_ID, or name GPUs by UUID as `topo pick` does.",
    without_root: "You can set the environment variables without root.",
};

const BY_UUID: &str = "Name GPUs by UUID in CUDA_VISIBLE_DEVICES, as `topo pick` does, or set \
                       CUDA_DEVICE_ORDER=PCI_BUS_ID.";

fn order(case: &Case<'_>) -> Option<Finding> {
    let seen = case
        .report
        .self_tests
        .iter()
        .filter_map(|self_test| Some((&*self_test.gpu, self_test.ordinal?)));
    let moved = non_empty(seen.filter(|&(gpu, ordinal)| gpu.number != ordinal as usize))?;
    let summary = "CUDA numbers the GPUs differently from nvidia-smi and this report.";
    let finding = Finding::new(Code::OrderDiffers, summary);
    Some(finding.on(moved.iter().map(|&(gpu, _)| gpu)).advise(Remedy::Workaround, BY_UUID))
}
