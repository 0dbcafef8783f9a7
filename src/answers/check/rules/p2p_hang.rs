//! The rule `p2p-hang`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "p2p-hang",
    severity: Severity::Fault,
    tests: &[Test::Host(hang)],
    summary: "A transfer of the live test did not finish.",
    meaning: "One step of the test gave no answer within `--deadline`, which is 10 seconds by \
        default. The report names the GPUs and the step.",
    why: "A job that makes the same transfer hangs in the same way, and the GPU may need a reset \
        afterwards.",
    fix: "Follow the finding that the report calls the likely cause. If there is none, look for \
        Xid, DMAR or AMD-Vi lines in `dmesg`.",
    without_root: "Set the variable that the report gives as the workaround. If one GPU is in \
        every pair that hangs, leave it out of the job.",
};

fn hang(case: &Case<'_>) -> Option<Finding> {
    unfinished(case, Code::P2pHang, "The test hung", |failure| {
        matches!(failure, Failure::Hang { .. })
    })
}
