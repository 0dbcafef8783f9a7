//! GPUs that are missing, hidden, or not where they seem to be.

use itertools::Itertools;

use super::errors::quote;
use super::{Case, abridged, names, non_empty};
use crate::answers::check::{Code, Finding, Remedy, Severity};
use crate::snapshot::{Event, Fact, FunctionId, Logged, Message, Source};
use crate::topology::Device;
use crate::util::words;

pub(super) fn lost(case: &Case<'_>) -> Option<Finding> {
    const POWER: &str = "Drain the machine and power it off and on. If it happens again, check the \
        GPU's power cables, cooling and seating.";
    const GUEST: &str = "This is a VM: give its operator this report, and move to another host.";

    let gpus = case.gpus().filter(|gpu| case.topology.is_off_the_bus(gpu)).collect_vec();
    let unnumbered = &case.topology.origin().lost;
    let ids = non_empty(gpus.iter().map(|gpu| gpu.id).chain(unnumbered.iter().copied()))?;
    let summary = format!("The driver has lost {}.", case.name(&ids.iter().copied().collect()));
    let mut evidence = Vec::from_iter(
        unnumbered.iter().map(|id| format!("{id} may be one of the GPUs that are listed.")),
    );
    for &gpu in &gpus {
        let error = case.topology.error_of(gpu);
        let place = gpu.bus_id().map(|id| format!(" ({id})")).unwrap_or_default();
        evidence.extend(error.map(|error| format!("{gpu}{place}: {}.", error.reason)));
        evidence.extend(case.topology.logged_of(gpu.id).map(|logged| quote(case, logged)));
    }
    let known = case.topology.host().kernel.known().and_then(|release| Message::of(release));
    evidence.extend(known.as_ref().map(|message| message.cause.into()));
    let usual = if case.topology.is_virtual() { GUEST } else { POWER };
    let finding = Finding::new(Code::GpuLost, Severity::Fault, summary)
        .blaming(ids)
        .because(abridged(evidence))
        .advise(Remedy::Lasting, known.map_or(usual, |message| message.fix))
        .save_the_log_first();
    Some(finding)
}

/// A board of eight GPUs has four NVSwitches on the bus, or six.
pub(super) fn board_incomplete(case: &Case<'_>) -> Option<Finding> {
    const POWER: &str = "Drain the machine and power it off and on. If the GPU stays away, have the \
        board serviced.";

    let (topology, origin) = (case.topology, case.topology.origin());
    let lists_the_bus =
        [Source::Lspci, Source::BugReport, Source::Hwloc].map(|one| origin.has(one));
    let sees_all = origin.has_sysfs() || lists_the_bus.contains(&true) && origin.doubts.is_empty();
    let functions = || topology.functions().map(|(id, _)| id);
    let switches = functions().filter(|&id| topology.is_nvswitch(id)).count();
    let (gpus, due) = (topology.gpus_on_bus().count(), 8 * switches.div_ceil(6));
    if !sees_all || looks_virtual(case) || switches < 4 || gpus >= due {
        return None;
    }
    let summary = format!(
        "The bus has {}, where a board with {switches} NVSwitches has {due}.",
        words::count(gpus, "GPU")
    );
    let finding = Finding::new(Code::BoardIncomplete, Severity::Warning, summary)
        .advise(Remedy::Lasting, POWER)
        .save_the_log_first();
    Some(finding)
}

/// A text may not say that it is from a VM, yet show a hypervisor's ports.
fn looks_virtual(case: &Case<'_>) -> bool {
    let mut hops = case.gpus().flat_map(|gpu| case.topology.hops_above(gpu.id));
    case.topology.is_virtual() || hops.any(|hop| hop.emulated_port)
}

pub(super) fn numa_unknown(case: &Case<'_>) -> Option<Finding> {
    let nodes = case.topology.cpu_nodes().count();
    if nodes < 2 {
        return None;
    }
    let unplaced = |device: &&Device| *case.topology.firmware_node(device.id) == Fact::Absent;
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
        Finding::new(Code::NumaUnknown, severity, summary)
            .on(devices)
            .advise(Remedy::Lasting, advice),
    )
}

pub(super) fn flat_vm(case: &Case<'_>) -> Option<Finding> {
    const SUMMARY: &str = "This is a VM with each GPU on a root bus or an emulated port: the PCIe \
        labels are the hypervisor's, not the hardware's.";
    const FILE: &str = "For jobs that span machines, set NCCL_TOPO_FILE to the operator's description \
        of the real tree, so that NCCL finds each GPU's NIC.";

    let gpus = case.topology.gpus();
    let is_flat = |gpu: &Device| match case.topology.hops_above(gpu.id)[..] {
        [own] => own.emulated_port || own.port.is_none() && own.lower_is_placed(),
        _ => false,
    };
    if !looks_virtual(case) || gpus.len() < 2 || !gpus.iter().all(is_flat) {
        return None;
    }
    let finding = Finding::new(Code::FlatVirtualTopology, Severity::Note, SUMMARY).on(gpus);
    let has_nics = case.topology.nics().next().is_some();
    Some(if has_nics { finding.advise(Remedy::Workaround, FILE) } else { finding })
}

pub(super) fn without_driver(case: &Case<'_>) -> Option<Finding> {
    let topology = case.topology;
    let has_nvidia = |id: FunctionId| topology.has_nvidia_driver(id);
    let is_unbound = |&id: &FunctionId| topology.kernel_driver(id).is_settled() && !has_nvidia(id);
    let unbound = non_empty(topology.gpus_on_bus().filter(is_unbound))?;
    // One that is meant for a guest has vfio-pci. One that has nothing was dropped by the driver.
    let was_dropped = |&id: &FunctionId| {
        *topology.kernel_driver(id) == Fact::Absent && topology.of_same_model(id).any(has_nvidia)
    };
    let (severity, remark) = if unbound.iter().any(was_dropped) {
        (Severity::Warning, ", although it has others of that model")
    } else {
        (Severity::Note, "")
    };
    let drivers = unbound.iter().map(|&id| {
        format!("{id} ({})", topology.kernel_driver(id).known().map_or("no driver", String::as_str))
    });
    let summary = format!("The nvidia driver does not have {}{remark}.", words::some(drivers, 8));
    let logged = unbound.iter().flat_map(|&id| topology.logged_of(id));
    let finding = Finding::new(Code::GpuWithoutDriver, severity, summary)
        .because(abridged(logged.map(|logged| quote(case, logged))))
        .blaming(unbound.iter().copied())
        .advise(Remedy::Next, "Unless it is meant for a guest, see why the driver did not take it:")
        .run("sudo dmesg | grep -E 'NVRM|nouveau'");
    Some(finding)
}

pub(super) fn hidden(case: &Case<'_>) -> Option<Finding> {
    let topology = case.topology;
    let is_unlisted = |&id: &FunctionId| match topology.gpus().iter().find(|gpu| gpu.id == id) {
        Some(gpu) => topology.failed_to_start(gpu),
        None => topology.has_nvidia_driver(id),
    };
    let unlisted = topology.gpus_on_bus().filter(is_unlisted).collect_vec();
    let is_hidden_from_cuda = |gpu: &&Device| {
        let unseen = topology.cuda().known().is_some()
            && gpu.bus_id().is_some()
            && topology.cuda_ordinal(gpu).is_none();
        unseen
            && !topology.is_for_a_guest(gpu.id)
            && !topology.is_off_the_bus(gpu)
            && !case.topology.is_in_mig(gpu)
    };
    let from_cuda = case.gpus().filter(is_hidden_from_cuda).collect_vec();

    let mut evidence = Vec::new();
    for &id in &unlisted {
        if topology.has_device_node(id) {
            evidence.push(format!(
                "{id} has a device node that this process may use, so nothing hides it."
            ));
        }
        let failures = case
            .topology
            .logged_of(id)
            .filter(|logged| logged.event().is_failed_start() || logged.event().is_loss());
        evidence.extend(failures.map(|logged| quote(case, logged)));
    }
    let mut sentences = Vec::new();
    if !unlisted.is_empty() {
        let ids = words::some(&unlisted, 8);
        sentences.push(if evidence.is_empty() {
            format!("NVML does not list {ids}. In a container or a Slurm job that is as meant; otherwise a GPU has failed to start.")
        } else {
            format!("NVML does not list {ids}, and a GPU has failed to start.")
        });
    }
    if !from_cuda.is_empty() {
        let variable = topology.cuda().known().and_then(|cuda| cuda.visible_devices.known());
        let variable = variable.map(|list| format!(" (CUDA_VISIBLE_DEVICES is {list:?})"));
        sentences.push(format!(
            "CUDA does not see {}{}.",
            names(&from_cuda),
            variable.unwrap_or_default()
        ));
    }
    let severity = if evidence.is_empty() { Severity::Note } else { Severity::Warning };
    let mut finding = Finding::new(Code::GpuHidden, severity, non_empty(sentences)?.join(" "))
        .because(abridged(evidence))
        .blaming(unlisted.iter().copied())
        .on(from_cuda);
    let mut events = unlisted.iter().flat_map(|&id| topology.logged_of(id)).map(Logged::event);
    if events.any(|event| event == Event::NoAddressSpace) {
        const ROOM: &str = "The firmware has too little address space for the GPUs' BARs. Turn on Above 4G \
            Decoding, or boot with pci=realloc. In a VM, give the guest a larger 64-bit MMIO window.";
        finding = finding.advise(Remedy::Lasting, ROOM);
    }
    if !unlisted.is_empty() {
        finding = finding
            .advise(
                Remedy::Next,
                "`--expect gpus=N` makes a missing GPU a fault. The driver logs why one failed:",
            )
            .run("sudo dmesg | grep NVRM");
    }
    Some(finding)
}

pub(super) fn mig(case: &Case<'_>) -> Option<Finding> {
    let gpus = non_empty(case.gpus().filter(|gpu| case.topology.is_in_mig(gpu)))?;
    let summary = format!(
        "MIG is enabled on {}. Its slices have no peer access, and share one bus id.",
        names(&gpus)
    );
    Some(Finding::new(Code::MigEnabled, Severity::Note, summary).on(gpus))
}
