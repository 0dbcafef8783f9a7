//! The rule `gpu-without-driver`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "gpu-without-driver",
    severity: Severity::Note,
    tests: &[Test::Host(without_driver)],
    summary: "A GPU is not bound to the nvidia driver.",
    meaning: "It has another driver, such as vfio-pci or nouveau, or none. It is a warning if it \
        has none while other GPUs of its model have the nvidia driver.",
    why: "CUDA programs cannot use this GPU.",
    fix: "Do nothing if the GPU is meant for a virtual machine. Otherwise `sudo dmesg | grep -E \
        'NVRM|nouveau'` shows why the driver did not take it.",
    without_root: "You cannot change this. Tell the operator if you need the GPU.",
};

fn without_driver(case: &Case<'_>) -> Option<Finding> {
    let topology = case.topology;
    let has_nvidia = |id: FunctionId| topology.pci(id).has_nvidia_driver();
    let is_unbound = |&id: &FunctionId| topology.pci(id).driver.is_settled() && !has_nvidia(id);
    let unbound = non_empty(topology.gpus_on_bus().filter(is_unbound))?;
    // One that is meant for a guest has vfio-pci. One that has nothing was dropped by the driver.
    let was_dropped = |&id: &FunctionId| {
        topology.pci(id).driver == Fact::Absent && topology.of_same_model(id).any(has_nvidia)
    };
    let (severity, remark) = if unbound.iter().any(was_dropped) {
        (Severity::Warning, ", although it has others of that model")
    } else {
        (Severity::Note, "")
    };
    let drivers = unbound.iter().map(|&id| {
        format!("{id} ({})", topology.pci(id).driver.known().map_or("no driver", String::as_str))
    });
    let summary = format!("The nvidia driver does not have {}{remark}.", words::some(drivers, 8));
    let logged = unbound.iter().flat_map(|&id| topology.logged_of(id));
    let finding = Finding::new(Code::GpuWithoutDriver, summary)
        .with_severity(severity)
        .because(abridged(logged.map(|logged| quote(case, logged))))
        .blaming(unbound.iter().copied())
        .advise(Remedy::Next, "Unless it is meant for a guest, see why the driver did not take it:")
        .run("sudo dmesg | grep -E 'NVRM|nouveau'");
    Some(finding)
}
