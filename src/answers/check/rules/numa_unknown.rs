//! The rule `numa-unknown`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "numa-unknown",
    severity: Severity::Warning,
    tests: &[Test::Host(numa_unknown)],
    summary: "The firmware does not say which NUMA node a device is near.",
    meaning: "The device's `numa_node` is -1 on a machine with several NUMA nodes. In a virtual \
        machine this is only a note.",
    why: "A job cannot be placed on the CPUs and memory nearest to its GPU, so transfers to the \
        host can be slower.",
    fix: "Turn NUMA on and node interleaving off in the firmware, or update the firmware.",
    without_root: "Time your job on each node with `numactl --cpunodebind=N --membind=N`, and \
        keep the fastest.",
};

fn numa_unknown(case: &Case<'_>) -> Option<Finding> {
    let nodes = case.topology.cpu_nodes().count();
    if nodes < 2 {
        return None;
    }
    let unplaced = |device: &&Device| case.topology.pci(device.id).numa_node == Fact::Absent;
    let devices = non_empty(case.gpus().chain(case.topology.nics()).filter(unplaced))?;
    let (severity, advice) = if case.topology.is_virtual() {
        (
            Severity::Note,
            "Have the hypervisor give each device a NUMA node, or keep the VM within one node.",
        )
    } else {
        (
            Severity::Warning,
            "Turn on NUMA in the firmware (and node interleaving off), or update the firmware.",
        )
    };
    let summary = format!(
        "The firmware does not say which of the {nodes} NUMA nodes is near {}, so jobs cannot be placed well.",
        names(&devices)
    );
    Some(
        Finding::new(Code::NumaUnknown, summary)
            .with_severity(severity)
            .on(devices)
            .advise(Remedy::Lasting, advice),
    )
}
