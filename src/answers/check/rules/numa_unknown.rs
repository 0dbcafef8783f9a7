//! The rule `numa-unknown`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "numa-unknown",
    severity: Severity::Warning,
    tests: &[Test::Host(numa_unknown)],
    summary: "The firmware does not say which NUMA node a device is near.",
    meaning: "A NUMA node is a group of CPU cores with their own memory. This machine has \
              several, but the device's `numa_node` file in sysfs says -1, which means unknown. \
              In a virtual machine this is only a note.",
    why: "A job cannot be placed on the CPUs and memory nearest to its GPU, so transfers to and \
          from host memory can be slower.",
    fix: "In the firmware (BIOS) settings, turn NUMA on and node interleaving off. If that does \
          not help, update the firmware.",
    without_root: "Time your job on each NUMA node with `numactl --cpunodebind=N --membind=N`, \
                   and use the fastest.",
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
            "Configure the hypervisor to give each device a NUMA node, or keep the VM within one \
             NUMA node.",
        )
    } else {
        (
            Severity::Warning,
            "In the firmware settings, turn NUMA on and node interleaving off. Or update the \
             firmware.",
        )
    };
    let summary = format!(
        "The firmware does not say which of the {nodes} NUMA nodes is near {}, so jobs cannot be \
         placed on the nearest CPUs and memory.",
        names(&devices)
    );
    Some(
        Finding::new(Code::NumaUnknown, summary)
            .with_severity(severity)
            .on(devices)
            .advise(Remedy::Lasting, advice),
    )
}
