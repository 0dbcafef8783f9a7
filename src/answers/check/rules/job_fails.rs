//! The rule `job-fails`. It has no tests of its own: `shared::log_findings` makes its findings,
//! like all findings about the errors in a log.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "job-fails",
    severity: Severity::Fault,
    tests: &[],
    summary: "A job's log shows that the failure is in the job itself, and not in the \
              interconnect.",
    meaning: "A rank (one process of the job) raised an exception, ran out of memory, was killed \
              by a signal or never joined a collective operation. Or the scheduler stopped the \
              job. The report names the rank that failed first, and quotes its log line. The \
              timeouts and lost connections of the other ranks are only consequences of that \
              failure.",
    why: "The last errors in such a log mention NCCL and the network, so people often look for \
          the cause in the wrong place.",
    fix: "Read the log at the quoted line, and correct the job. topo does not debug Python code. \
          If a rank never joined a collective, `py-spy dump` or PyTorch's flight recorder shows \
          what it was doing.",
    without_root: "You do not need root to read the log and correct the job.",
};
