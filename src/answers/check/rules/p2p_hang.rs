//! The rule `p2p-hang`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "p2p-hang",
    severity: Severity::Fault,
    tests: &[Test::Host(hang)],
    summary: "A transfer of the live test did not finish.",
    meaning: "The live test copies data between the GPUs. One of its steps did not finish within \
              the timeout, which is 10 seconds unless you set `--deadline`. The report names the \
              GPUs and the step.",
    why: "A job that makes the same transfer hangs in the same way, and the GPU may need a reset \
          afterwards.",
    fix: "Fix the finding that the report calls the likely cause. If there is none, look in \
          `dmesg` for lines with Xid (GPU errors), or with DMAR or AMD-Vi (IOMMU errors).",
    without_root: "Set the environment variable that the report gives as the workaround. If one \
                   GPU is in every pair that hangs, exclude that GPU from the job.",
};

fn hang(case: &Case<'_>) -> Option<Finding> {
    failed_steps(case, Code::P2pHang, "The test hung", |failure| {
        matches!(failure, Failure::Hang { .. })
    })
}
