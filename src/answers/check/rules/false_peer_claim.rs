//! The rule `false-peer-claim`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "false-peer-claim",
    severity: Severity::Warning,
    tests: &[Test::Host(false_claim)],
    summary: "The driver is known to claim peer access that the cards do not have.",
    meaning: "Pairs of GeForce cards fail the test under a driver of branch 545.",
    why: "Programs trust the claim, and then hang or get wrong data.",
    fix: "Install a driver of another branch, and reboot.",
    without_root: "Set NCCL_P2P_DISABLE=1. These cards have no peer access to lose.",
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
    let summary =
        format!("Driver {version} is known to claim peer access on GeForce cards that have none.");
    let finding = Finding::new(Code::FalsePeerClaim, summary)
        .on_pairs(pairs)
        .advise(Remedy::Lasting, "Install a driver of another branch than 545, and reboot.");
    Some(finding.or_avoid_peer_access())
}
