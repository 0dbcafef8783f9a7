//! The rule `network-fails`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "network-fails",
    severity: Severity::Fault,
    tests: &[],
    summary: "NCCL cannot move data between nodes.",
    meaning: "NCCL failed between nodes in `topo check --cluster`, or the first error in a job's \
        log comes from the network.",
    why: "A job that spans these nodes hangs or crashes, although each node works by itself.",
    fix: "Follow the fix in the report. The usual causes are a wrong network interface, a \
        firewall, different MTUs, and a wrong GID index on RoCE.",
    without_root: "Choosing the interface or the NICs takes only variables, such as \
        NCCL_SOCKET_IFNAME. For a fault of a cable or a switch, leave the node out and tell the \
        operator.",
};
