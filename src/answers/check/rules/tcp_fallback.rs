//! The rule `tcp-fallback`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "tcp-fallback",
    severity: Severity::Warning,
    tests: &[Test::Cluster(in_cluster)],
    summary: "NCCL sends its data over TCP, although the machine has RDMA.",
    meaning: "NCCL did not find or could not use the InfiniBand or RoCE NICs, and fell back to \
        sockets without an error. It does not count if you set NCCL_IB_DISABLE.",
    why: "TCP is often ten times slower than RDMA.",
    fix: "Install libibverbs (the package rdma-core) where the job runs, pass /dev/infiniband \
        into any container, and check NCCL_IB_HCA.",
    without_root: "You can add rdma-core to your own image, and correct NCCL_IB_HCA. Ask the \
        operator for /dev/infiniband.",
};

fn in_cluster(test: &ClusterTest, _: &Roster) -> Vec<(NodeId, Finding)> {
    const TCP: &str = "NCCL used TCP, though there is RDMA. See that it finds libibverbs and /dev/infiniband, and that NCCL_IB_HCA fits.";
    let uses =
        |part: &Part, carrier: Carrier| part.rails().any(|(_, rail)| rail.carrier == Some(carrier));
    let others_use_rdma = test
        .parts
        .values()
        .any(|part| uses(part, Carrier::GpudirectRdma) || uses(part, Carrier::HostMemory));
    let could_use_rdma = |part: &Part| others_use_rdma || part.has_rdma && !part.is_kept_off_rdma;
    let nodes =
        test.parts.iter().filter(|(_, part)| uses(part, Carrier::Tcp) && could_use_rdma(part));
    nodes.map(|(&node, _)| (test.id(node), Finding::new(Code::TcpFallback, TCP))).collect()
}
