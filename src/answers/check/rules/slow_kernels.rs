//! The rule `slow-kernels`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "slow-kernels",
    severity: Severity::Note,
    tests: &[Test::Host(slow_kernels)],
    summary: "CUDA kernels read another GPU's memory much more slowly than the copy engine does.",
    meaning: "A GPU can read a peer's memory with a CUDA kernel, or with its copy engine (as \
              cudaMemcpy does). For this GPU pair, the kernel gets less than 20% of the rate of \
              the copy engine.",
    why: "Most bandwidth tests use the copy engine and look fine, but NCCL moves its data with \
          kernels.",
    fix: "Some CPUs are slow at forwarding such reads by design. Connect GPUs that work together \
          to the same PCIe switch.",
    without_root: "Time your job with and without NCCL_P2P_DISABLE=1, and use the faster setting.",
};

/// A test that uses only the copy engine misses this, but NCCL moves its data with kernels.
fn slow_kernels(case: &Case<'_>) -> Option<Finding> {
    const SUMMARY: &str = "CUDA kernels read another GPU's memory much more slowly than the copy \
                           engine does, and NCCL uses kernels.";

    let found = case.report.pairs().iter().filter_map(|pair| {
        let rate = |way: Way| pair.results.trial().ways.get(&way)?.gb_per_s;
        let (kernel, copy) = (rate(Way::KernelRead)?, rate(Way::CopyRead)?);
        let line = format!(
            "{} reads {} at {kernel:.1} GB/s with a kernel, and at {copy:.1} GB/s with the copy \
             engine.",
            pair.from(),
            pair.to()
        );
        (kernel < Floors::OF_COPY_ENGINE * copy).then_some((pair, line))
    });
    let (pairs, lines): (Vec<&Pair>, Vec<String>) = non_empty(found)?.into_iter().unzip();
    let finding = Finding::new(Code::SlowKernels, SUMMARY)
        .because(abridged(lines))
        .on_pairs(pairs)
        .advise(Remedy::Next, "Time your job with and without NCCL_P2P_DISABLE=1.");
    Some(finding)
}
