//! The rule `p2p-broken`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "p2p-broken",
    severity: Severity::Fault,
    tests: &[Test::Host(broken)],
    summary: "Wrong data arrives when one GPU reads or writes the memory of another.",
    meaning: "CUDA says that the two GPUs have peer access (direct access to each other's \
              memory), and no call returns an error. But the data that arrives is not the data \
              that was sent. topo compares every 32-bit word.",
    why: "A job on these GPUs hangs, or computes wrong results without any error message.",
    fix: "Fix the finding that the report calls the likely cause. On PCIe that is usually ACS or \
          the IOMMU. Then run `topo check` again.",
    without_root: "Set the environment variable that the report gives as the workaround. It stops \
                   NCCL from using peer access for the broken GPU pairs. If you rent the machine, \
                   send the report to the provider and ask for another machine.",
};

fn broken(case: &Case<'_>) -> Option<Finding> {
    let pairs = wrong_pairs(case, false)?;
    let summary = format!("Wrong data arrives {}.", in_which_pairs(&pairs));
    let mut evidence = by_pair(&pairs, &|trial| wrong_data(case, trial));
    let reads_ones = |pair: &&Pair| {
        let mut damages = pair.results.trials().flat_map(|(_, trial)| damages(trial));
        !pair.is_nvlink() && damages.any(|(_, damage)| damage.shape == Shape::AllOnes)
    };
    if pairs.iter().any(reads_ones)
        && let Some(line) = evidence.iter_mut().find(|line| line.ends_with("0xffffffff."))
    {
        line.pop();
        *line += ", which is what a rejected PCIe read returns.";
    }
    let finding = Finding::new(Code::P2pBroken, summary);
    Some(finding.on_failing(pairs).because(evidence))
}
