//! The rule `gpu-faulty`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "gpu-faulty",
    severity: Severity::Fault,
    tests: &[Test::Host(faulty_gpu)],
    summary: "A GPU gave wrong data in its self-test.",
    meaning: "Before topo tests any GPU pair, it runs a self-test in which each GPU reads and \
              writes its own memory and host memory. This GPU failed the self-test, so the cause \
              is not a link to another GPU.",
    why: "Any job on this GPU can compute wrong results.",
    fix: "Do not run jobs on the GPU. If the data was wrong only in host memory, suspect the PCIe \
          slot or the IOMMU. Otherwise, replace the GPU.",
    without_root: "Exclude the GPU with CUDA_VISIBLE_DEVICES. If you rent the machine, ask for \
                   another one.",
};

fn faulty_gpu(case: &Case<'_>) -> Option<Finding> {
    const LASTING: &str = "If the data is wrong only in host memory, suspect the PCIe slot or the \
                           IOMMU. Otherwise, replace the GPU.";
    let (gpus, evidence) = by_self_test(case, &|trial| wrong_data(case, trial));
    let gpus = non_empty(gpus)?;
    let summary =
        format!("{} gave wrong data in the self-test, which involves no other GPU.", names(&gpus));
    let finding = Finding::new(Code::GpuFaulty, summary)
        .on(gpus)
        .because(evidence)
        .advise(Remedy::First, "Do not run jobs on the GPU. Look for memory errors:")
        .run("nvidia-smi -q -d ECC,ROW_REMAPPER")
        .advise(Remedy::Lasting, LASTING);
    Some(finding)
}
