//! The rule `fabric-not-ready`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "fabric-not-ready",
    severity: Severity::Fault,
    tests: &[Test::Host(not_ready)],
    summary: "The GPUs have not joined the NVSwitch fabric.",
    meaning: "On a machine with NVSwitches, a service called the fabric manager must register \
              each GPU before CUDA can use it. It has not registered these GPUs, or CUDA returns \
              error 802, \"system not yet initialized\". topo does not report a GPU that is in \
              MIG mode, or one that does transfer data to other GPUs.",
    why: "No CUDA program can start on these GPUs.",
    fix: "Install the fabric manager with exactly the same version as the driver, and start the \
          service nvidia-fabricmanager. If the service was already running, stop it, reset the \
          GPUs, and start it again.",
    without_root: "You cannot repair this without root. If the machine has just booted, wait two \
                   minutes and check again. Otherwise, ask for another machine.",
};

fn not_ready(case: &Case<'_>) -> Option<Finding> {
    /// NVML's status "not supported". The fabric manager uses it to mark a GPU that it has
    /// excluded.
    const DEGRADED: u32 = 3;
    let groups = by_fabric(case, |gpu, fabric| match fabric.state {
        _ if !case.topology.awaits_fabric(gpu) => None,
        FabricState::Completed => Some((fabric.state, fabric.status)),
        state => Some((state, 0)),
    });
    let states = groups.iter().map(|(&(state, status), gpus)| {
        let what = match state {
            FabricState::NotStarted => "has not started".into(),
            FabricState::InProgress => "is still in progress".into(),
            FabricState::Completed if status == DEGRADED => {
                "ended with status 3, which means that the GPU is degraded".into()
            }
            FabricState::Completed => format!("failed with NVML error {status}"),
        };
        format!("The registration of {} with the fabric {what}.", names(gpus))
    });
    let from_cuda =
        case.topology.snapshot.cuda.error().filter(|error| error.cause == Cause::FabricNotReady);
    let evidence = non_empty(states.chain(from_cuda.map(|error| format!("{}.", error.reason))))?;
    // If only CUDA reports the problem, it applies to all GPUs.
    let is_registered = groups.is_empty();
    let gpus = non_empty(groups.into_values().flatten()).unwrap_or_else(|| case.gpus().collect());
    let fault = |summary: String| {
        Finding::new(Code::FabricNotReady, summary).on(gpus.clone()).because(evidence)
    };
    if is_registered && case.topology.is_confidential() == Fact::Known(true) {
        let summary = "Confidential computing is on, and CUDA reports that the GPUs are not ready.";
        let advice = "Run the GPU attestation, and then mark the GPUs as ready:";
        let finding = fault(summary.into()).advise(Remedy::Now, advice);
        return Some(finding.run("sudo nvidia-smi conf-compute -srs 1"));
    }
    let summary =
        format!("The NVSwitch fabric is not ready for {}, so CUDA cannot use it.", names(&gpus));
    Some(repair_fabric(case, fault(summary)))
}
