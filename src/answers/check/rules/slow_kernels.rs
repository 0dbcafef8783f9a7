//! The rule `slow-kernels`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "slow-kernels",
    severity: Severity::Note,
    tests: &[Test::Host(slow_kernels)],
    summary: "Kernels read another GPU's memory far more slowly than copies do.",
    meaning: "A kernel gets under a fifth of the rate of the copy engine, on the same pair.",
    why: "Most bandwidth tests use the copy engine and look fine, but NCCL moves its data with \
        kernels.",
    fix: "Some CPUs are slow at such reads by design. Put GPUs that work together under one PCIe \
        switch.",
    without_root: "Time your job with and without NCCL_P2P_DISABLE=1, and keep the faster.",
};

/// Copies hide this, and NCCL moves its data by kernel.
fn slow_kernels(case: &Case<'_>) -> Option<Finding> {
    const SUMMARY: &str =
        "Kernels read a peer far more slowly than copies do, and NCCL uses kernels.";

    let found = case.report.pairs().iter().filter_map(|pair| {
        let rate = |way: Way| pair.results.trial().ways.get(&way)?.gb_per_s;
        let (kernel, copy) = (rate(Way::KernelRead)?, rate(Way::CopyRead)?);
        let line = format!(
            "{} reads {} at {kernel:.1} GB/s, and copies at {copy:.1}.",
            pair.from(),
            pair.to()
        );
        (kernel < Floors::OF_THE_COPY_ENGINE * copy).then_some((pair, line))
    });
    let (pairs, lines): (Vec<&Pair>, Vec<String>) = non_empty(found)?.into_iter().unzip();
    let finding = Finding::new(Code::SlowKernels, SUMMARY)
        .because(abridged(lines))
        .on_pairs(pairs)
        .advise(Remedy::Next, "Time your job with NCCL_P2P_DISABLE=1 too.");
    Some(finding)
}
