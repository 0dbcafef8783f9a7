//! The NVSwitch fabric: whether the GPUs have joined it, in one piece and in good health.

use std::collections::BTreeMap;

use super::{Case, names, non_empty};
use crate::answers::Unknown;
use crate::answers::check::{Code, Finding, Remedy, Severity};
use crate::snapshot::{Cause, Ending, Fabric, FabricState, Fact};
use crate::topology::Device;
use crate::util::words;

/// The GPUs, grouped by something about their fabric.
fn grouped<'a, K: Ord>(
    case: &Case<'a>,
    key: impl Fn(&Device, Fabric) -> Option<K>,
) -> BTreeMap<K, Vec<&'a Device>> {
    let mut groups: BTreeMap<K, Vec<&Device>> = BTreeMap::new();
    for gpu in case.gpus() {
        if let Some(key) = case.topology.fabric(gpu).get().and_then(|fabric| key(gpu, fabric)) {
            groups.entry(key).or_default().push(gpu);
        }
    }
    groups
}

pub(super) fn not_ready(case: &Case<'_>) -> Option<Finding> {
    /// NVML's "not supported", with which the fabric manager marks a GPU that it has left out.
    const DEGRADED: u32 = 3;
    let groups = grouped(case, |gpu, fabric| match fabric.state {
        _ if !case.topology.awaits_fabric(gpu) => None,
        FabricState::Completed => Some((fabric.state, fabric.status)),
        state => Some((state, 0)),
    });
    let states = groups.iter().map(|(&(state, status), gpus)| {
        let what = match state {
            FabricState::NotStarted => "has not started".into(),
            FabricState::InProgress => "is still under way".into(),
            FabricState::Completed if status == DEGRADED => {
                "ended with status 3, which marks a degraded GPU".into()
            }
            FabricState::Completed => format!("failed with NVML error {status}"),
        };
        format!("The registration of {} {what}.", names(gpus))
    });
    let from_cuda =
        case.topology.cuda().error().filter(|error| error.cause == Cause::FabricNotReady);
    let evidence = non_empty(states.chain(from_cuda.map(|error| format!("{}.", error.reason))))?;
    // CUDA's error is about them all.
    let is_registered = groups.is_empty();
    let gpus = non_empty(groups.into_values().flatten()).unwrap_or_else(|| case.gpus().collect());
    let fault = |summary: String| {
        Finding::new(Code::FabricNotReady, Severity::Fault, summary)
            .on(gpus.clone())
            .because(evidence)
    };
    if is_registered && case.topology.is_confidential() == Fact::Known(true) {
        let summary = "Confidential computing is on, and CUDA finds the GPUs not ready.";
        let advice = "Attest the GPUs, and then set their ready state:";
        let finding = fault(summary.into()).advise(Remedy::Now, advice);
        return Some(finding.run("sudo nvidia-smi conf-compute -srs 1"));
    }
    let summary =
        format!("The NVSwitch fabric is not ready for {}, so CUDA cannot use it.", names(&gpus));
    Some(advise(case, fault(summary)))
}

pub(super) fn unhealthy(case: &Case<'_>) -> Option<Finding> {
    let groups = grouped(case, |_, fabric| Some((non_empty(fabric.complaints())?, fabric.health)));
    let gpus = non_empty(groups.values().flatten().copied())?;
    let line = |((complaints, mask), gpus): (&(Vec<&str>, Option<u32>), &Vec<&Device>)| {
        let mask = mask.map(|mask| format!(" (health mask {mask:#x})")).unwrap_or_default();
        format!("{}: {}{mask}.", names(gpus), words::list(complaints))
    };
    let summary = format!("The driver calls the fabric of {} unhealthy.", names(&gpus));
    let finding = Finding::new(Code::FabricUnhealthy, Severity::Warning, summary);
    Some(advise(case, finding.on(gpus).because(groups.iter().map(line))))
}

pub(super) fn split(case: &Case<'_>) -> Option<Finding> {
    let cliques = grouped(case, |_, fabric| fabric.is_ready().then_some(fabric.clique));
    if cliques.len() < 2 {
        return None;
    }
    let parts = cliques.iter().map(|(clique, gpus)| format!("{} in {clique}", names(gpus)));
    let summary = format!(
        "The GPUs are in different fabric cliques, which NVLink does not join: {}.",
        words::some(parts, 4)
    );
    let finding = Finding::new(Code::FabricSplit, Severity::Warning, summary)
        .on(cliques.into_values().flatten())
        .advise(
            Remedy::Lasting,
            "Unless that is meant, put the machine's GPUs in one NVLink partition.",
        )
        .advise(Remedy::Workaround, "Keep each job within one clique, as `topo pick` does.");
    Some(finding)
}

pub(super) fn multicast_fails(case: &Case<'_>) -> Option<Finding> {
    let test = case.topology.live().known()?.multicast.as_ref()?;
    let Ending::Failed(failure) = &test.ending else { return None };
    let gpus = non_empty(case.gpus().filter(|gpu| test.gpus.contains(&gpu.id)))?;
    let summary = format!(
        "CUDA claims multicast on {}, and it does not work, which stops NCCL.",
        names(&gpus)
    );
    let finding = Finding::new(Code::MulticastFails, Severity::Warning, summary)
        .on(gpus)
        .because([
            format!("Setting it up: {failure}."),
            "The fabric manager has usually died or been restarted.".into(),
        ])
        .advise(Remedy::Workaround, "Keep NCCL off multicast, which slows large all-reduces.")
        .set("NCCL_NVLS_ENABLE=0", false);
    Some(advise(case, finding))
}

pub(super) fn multicast_in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let Ending::Skipped(skip) = &case.topology.live().known()?.multicast.as_ref()?.ending else {
        return None;
    };
    Some(Unknown::gap("multicast", format!("multicast went untested: {}", skip.detail)))
}

fn advise(case: &Case<'_>, finding: Finding) -> Finding {
    const RACK: &str = "A tray of this kind runs no fabric manager of its own. Have the rack's operator \
        check its NVLink partition and the switch trays, then reset the GPUs.";
    const INSTALL: &str =
        "Install the fabric manager of exactly the driver's version, and enable it at boot.";
    const MODULES: &str = "On these GPUs it also needs the modules mlx5_ib and ib_umad.";
    const GUEST: &str = "In a VM without the NVSwitches, it runs on the host: ask the operator.";
    const RESTART: &str =
        "Stop all jobs. Then stop the fabric manager, reset the GPUs, and start it:";

    let product = case.gpus().find_map(|gpu| case.topology.product(gpu));
    let look = |finding: Finding| {
        finding
            .advise(Remedy::First, "Note the fabric's state, which a reset erases:")
            .run("nvidia-smi -q | grep -A 12 Fabric")
    };
    if case.gpus().any(|gpu| case.topology.bypasses_pcie(gpu)) {
        return look(finding.advise(Remedy::Lasting, RACK));
    }
    let mut lasting = vec![INSTALL];
    if product.is_some_and(|product| product.name.starts_with('B')) {
        lasting.push(MODULES);
    }
    if case.topology.is_virtual() {
        lasting.push(GUEST);
    }
    let finding = finding.advise(Remedy::Lasting, lasting.join(" ")).advise(Remedy::Now, RESTART).run(
        "sudo systemctl stop nvidia-fabricmanager; sudo nvidia-smi -r; sudo systemctl start nvidia-fabricmanager",
    );
    look(finding)
}
