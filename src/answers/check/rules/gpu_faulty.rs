//! The rule `gpu-faulty`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "gpu-faulty",
    severity: Severity::Fault,
    tests: &[Test::Host(faulty_gpu)],
    summary: "A GPU gave wrong data by itself.",
    meaning: "Before topo tests any pair, it tests each GPU on its own memory and on host memory. \
        This GPU failed that test, so no link to another GPU is to blame.",
    why: "Any job on this GPU can compute wrong results.",
    fix: "Keep jobs off the GPU. If only host memory was wrong, suspect the slot or the IOMMU. \
        Otherwise replace the GPU.",
    without_root: "Leave the GPU out with CUDA_VISIBLE_DEVICES. If you rent the machine, ask for \
        another one.",
};

fn faulty_gpu(case: &Case<'_>) -> Option<Finding> {
    const LASTING: &str =
        "If only host memory is wrong, suspect the slot or the IOMMU; otherwise replace the GPU.";
    let (gpus, evidence) = by_control(case, &|trial| wrong_data(case, trial));
    let gpus = non_empty(gpus)?;
    let summary = format!("{} gave wrong data with no peer involved.", names(&gpus));
    let finding = Finding::new(Code::GpuFaulty, summary)
        .on(gpus)
        .because(evidence)
        .advise(Remedy::First, "Keep jobs off it, and look for memory errors:")
        .run("nvidia-smi -q -d ECC,ROW_REMAPPER")
        .advise(Remedy::Lasting, LASTING);
    Some(finding)
}
