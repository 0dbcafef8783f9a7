//! The rule `false-peer-claim`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "false-peer-claim",
    severity: Severity::Warning,
    tests: &[Test::Host(false_claim)],
    summary: "This driver version is known to claim peer access that the cards do not have.",
    meaning: "Drivers of version 545 report peer access between GeForce cards that do not support \
              it. This machine has such a driver, and pairs of its GPUs failed the test.",
    why: "Programs trust the driver and use peer access. They then hang or get wrong data.",
    fix: "Install a driver whose version does not start with 545, and reboot.",
    without_root: "Set NCCL_P2P_DISABLE=1. You lose nothing, because these cards have no working \
                   peer access.",
};

/// Driver 545 claims peer access between GeForce cards that have none (llama.cpp#3772).
pub(crate) fn false_claim(case: &Case<'_>) -> Option<Finding> {
    let version = case.topology.driver_version().filter(|version| version.starts_with("545."))?;
    let may_be_geforce = |gpu: &Device| gpu.description().is_none_or(|it| it.contains("GeForce"));
    let pairs = case.report.pairs().iter();
    let pairs = non_empty(
        pairs.filter(|pair| pair.is_claimed() && !pair.is_nvlink() && may_be_geforce(pair.from())),
    )?;
    if !pairs.iter().any(|pair| pair.verdict().is_fault()) {
        return None;
    }
    let summary = format!(
        "Driver {version} is known to claim peer access on GeForce cards that do not support it."
    );
    let finding = Finding::new(Code::FalsePeerClaim, summary).on_pairs(pairs).advise(
        Remedy::Lasting,
        "Install a driver whose version does not start with 545, and reboot.",
    );
    Some(finding.or_avoid_peer_access())
}
