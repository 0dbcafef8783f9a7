//! The rule `job-fails`. Its findings come from `shared::of_the_log`, as do all others of a log.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "job-fails",
    severity: Severity::Fault,
    tests: &[],
    summary: "A job's log shows that the job failed by itself, and not because of the interconnect.",
    meaning: "A rank raised an exception, ran out of memory, was killed by a signal or never came to \
        a collective, or the scheduler stopped the job. The report names the rank that failed first, \
        and quotes its line. The timeouts and lost connections of the other ranks only follow from that.",
    why: "The last errors of such a log mention NCCL and the network, so people often look for the \
        cause in the wrong place.",
    fix: "Read the log at the quoted line, and correct the job. topo does not debug Python. For a \
        rank that never came, `py-spy dump` or PyTorch's flight recorder shows what it was doing.",
    without_root: "Nothing here needs root.",
};
