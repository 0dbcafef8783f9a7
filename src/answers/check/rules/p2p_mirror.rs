//! The rule `p2p-mirror`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "p2p-mirror",
    severity: Severity::Fault,
    tests: &[Test::Host(mirror)],
    summary: "A GPU writes to a private copy of another GPU's memory.",
    meaning: "The GPU that writes can read its own data back, but the GPU that owns the memory \
              never sees it. Some virtual machines behave like this.",
    why: "Bandwidth tests pass at full speed, although no data arrives. NCCL hangs.",
    fix: "The host's administrator must enable real peer access for the virtual machine, or \
          configure it so that it does not claim peer access.",
    without_root: "Set the environment variable that the report gives as the workaround, and send \
                   the report to the administrator.",
};

fn mirror(case: &Case<'_>) -> Option<Finding> {
    const ADVICE: &str = "Each GPU has only a private copy of the other's memory, as happens in \
                          some VMs. The host's administrator must enable real peer access, or \
                          stop the VM from claiming it.";
    let pairs = wrong_pairs(case, true)?;
    let summary = format!(
        "The GPU that writes can read its data back, but the GPU that owns the memory never sees \
         it, {}.",
        in_which_pairs(&pairs)
    );
    let finding = Finding::new(Code::P2pMirror, summary)
        .because(by_pair(&pairs, &|trial| wrong_data(case, trial)))
        .on_failing(pairs)
        .advise(Remedy::Lasting, ADVICE);
    Some(finding.or_avoid_peer_access())
}
