//! The rule `tcp-fallback`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "tcp-fallback",
    severity: Severity::Warning,
    tests: &[],
    summary: "NCCL sends its data over TCP, although the machine has RDMA.",
    meaning: "NCCL did not find or could not use the InfiniBand or RoCE NICs, and fell back to \
        sockets without an error. It does not count if you set NCCL_IB_DISABLE.",
    why: "TCP is often ten times slower than RDMA.",
    fix: "Install libibverbs (the package rdma-core) where the job runs, pass /dev/infiniband \
        into any container, and check NCCL_IB_HCA.",
    without_root: "You can add rdma-core to your own image, and correct NCCL_IB_HCA. Ask the \
        operator for /dev/infiniband.",
};
