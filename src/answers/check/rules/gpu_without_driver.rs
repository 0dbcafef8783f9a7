//! The rule `gpu-without-driver`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "gpu-without-driver",
    severity: Severity::Note,
    tests: &[Test::Host(without_driver)],
    summary: "A GPU is not bound to the nvidia driver.",
    meaning: "The GPU is bound to another driver, such as vfio-pci or nouveau, or to no driver. \
              The finding is a warning if the GPU has no driver while other GPUs of the same \
              model have the nvidia driver.",
    why: "CUDA programs cannot use this GPU.",
    fix: "Do nothing if the GPU is reserved for a virtual machine. Otherwise, run `sudo dmesg | \
          grep -E 'NVRM|nouveau'` to see why the nvidia driver did not bind to it.",
    without_root: "You cannot change this without root. Tell the administrator if you need the \
                   GPU.",
};

fn without_driver(case: &Case<'_>) -> Option<Finding> {
    let topology = case.topology;
    let has_nvidia = |id: FunctionId| topology.pci(id).has_nvidia_driver();
    let is_unbound = |&id: &FunctionId| topology.pci(id).driver.is_settled() && !has_nvidia(id);
    let unbound = non_empty(topology.gpus_on_bus().filter(is_unbound))?;
    // A GPU that is reserved for a VM is bound to vfio-pci. A GPU with no driver at all, beside
    // working GPUs of the same model, was rejected by the nvidia driver.
    let was_dropped = |&id: &FunctionId| {
        topology.pci(id).driver == Fact::Absent && topology.of_same_model(id).any(has_nvidia)
    };
    let (severity, remark) = if unbound.iter().any(was_dropped) {
        (Severity::Warning, ", although it is bound to other GPUs of that model")
    } else {
        (Severity::Note, "")
    };
    let drivers = unbound.iter().map(|&id| {
        format!("{id} ({})", topology.pci(id).driver.known().map_or("no driver", String::as_str))
    });
    let summary = format!("The nvidia driver is not bound to {}{remark}.", words::some(drivers, 8));
    let logged = unbound.iter().flat_map(|&id| topology.logged_of(id));
    let finding = Finding::new(Code::GpuWithoutDriver, summary)
        .with_severity(severity)
        .because(abridged(logged.map(|logged| quote(case, logged))))
        .blaming(unbound.iter().copied())
        .advise(
            Remedy::Next,
            "Unless the GPU is reserved for a VM, find out why the driver did not bind to it:",
        )
        .run("sudo dmesg | grep -E 'NVRM|nouveau'");
    Some(finding)
}
