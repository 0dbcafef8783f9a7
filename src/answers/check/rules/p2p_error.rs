//! The rule `p2p-error`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "p2p-error",
    severity: Severity::Fault,
    tests: &[Test::Host(error)],
    summary: "A CUDA call failed, or the test crashed, while GPUs used peer access.",
    meaning: "CUDA says that the GPUs have peer access, but using it gives an error. The report \
              quotes the call and its error code.",
    why: "A job fails with the same error when it first uses that GPU pair.",
    fix: "Fix the finding that the report calls the likely cause. If there is none, try another \
          version of the driver.",
    without_root: "Set the environment variable that the report gives as the workaround. If only \
                   the transfers between processes fail, try the job outside its container.",
};

fn error(case: &Case<'_>) -> Option<Finding> {
    failed_steps(case, Code::P2pError, "The test failed", |failure| {
        matches!(failure, Failure::Error { .. })
    })
}
