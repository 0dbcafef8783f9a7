//! The rule `gpu-lost`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "gpu-lost",
    severity: Severity::Fault,
    tests: &[Test::Host(lost)],
    summary: "The driver has lost a GPU.",
    meaning: "The driver can no longer reach the GPU. NVML says \"GPU is lost\" or \"Unknown \
              Error\", or the kernel log says that the GPU has fallen off the bus (Xid 79). topo \
              does not report this for a missing permission, or for a laptop GPU that is powered \
              down.",
    why: "Jobs on this GPU hang or crash, and `nvidia-smi` may fail for all GPUs of the machine.",
    fix: "Save the driver's log with `sudo nvidia-bug-report.sh`. Then power the machine off and \
          on. If it happens again, check the GPU's power cables and cooling, and that it sits \
          firmly in its slot.",
    without_root: "You cannot repair this without root. Move the job to another machine, and send \
                   the report to the administrator.",
};

fn lost(case: &Case<'_>) -> Option<Finding> {
    const POWER: &str = "Drain the machine and power it off and on. If it happens again, check \
                         the GPU's power cables and cooling, and that it sits firmly in its slot.";
    const GUEST: &str =
        "This is a VM. Send this report to the host's administrator, and move to another host.";

    let gpus = case.gpus().filter(|gpu| case.topology.is_off_the_bus(gpu)).collect_vec();
    let unnumbered = &case.topology.snapshot.origin.lost;
    let ids = non_empty(gpus.iter().map(|gpu| gpu.id).chain(unnumbered.iter().copied()))?;
    let summary = format!("The driver has lost {}.", case.name(&ids.iter().copied().collect()));
    let mut evidence = Vec::from_iter(
        unnumbered
            .iter()
            .map(|id| format!("The GPU at {id} may be the same as one of the listed GPUs.")),
    );
    for &gpu in &gpus {
        let error = case.topology.state(gpu).errors().next();
        let place = gpu.bus_id().map(|id| format!(" ({id})")).unwrap_or_default();
        evidence.extend(error.map(|error| format!("{gpu}{place}: {}.", error.reason)));
        evidence.extend(case.topology.logged_of(gpu.id).map(|logged| quote(case, logged)));
    }
    let known = case.topology.snapshot.host.kernel.known().and_then(|release| Message::of(release));
    evidence.extend(known.as_ref().map(|message| message.cause.into()));
    let usual = if case.topology.is_virtual() { GUEST } else { POWER };
    let finding = Finding::new(Code::GpuLost, summary)
        .blaming(ids)
        .because(abridged(evidence))
        .advise(Remedy::Lasting, known.map_or(usual, |message| message.fix))
        .save_the_log_first();
    Some(finding)
}
