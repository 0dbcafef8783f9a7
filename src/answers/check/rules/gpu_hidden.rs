//! The rule `gpu-hidden`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "gpu-hidden",
    severity: Severity::Note,
    tests: &[Test::Host(hidden)],
    summary: "A GPU is on the PCIe bus, but NVML or CUDA does not list it.",
    meaning: "This is normal in a container or a Slurm job that was given only some of the GPUs. \
              It is a warning if the GPU seems to have failed: either this process may use its \
              device file, so nothing hides it, or the kernel log says that it failed to start.",
    why: "Programs cannot use this GPU. A GPU that failed to start looks the same as one that is \
          hidden on purpose, so the failure is easy to miss.",
    fix: "Use `--expect gpus=N` to make a missing GPU a fault. `sudo dmesg | grep NVRM` shows why \
          a GPU failed to start.",
    without_root: "Check CUDA_VISIBLE_DEVICES, and check how many GPUs your container or job \
                   asked for.",
};

fn hidden(case: &Case<'_>) -> Option<Finding> {
    let topology = case.topology;
    let is_unlisted = |&id: &FunctionId| match topology.gpus().iter().find(|gpu| gpu.id == id) {
        Some(gpu) => topology.failed_to_start(gpu),
        None => topology.pci(id).has_nvidia_driver(),
    };
    let unlisted = topology.gpus_on_bus().filter(is_unlisted).collect_vec();
    let is_hidden_from_cuda = |gpu: &&Device| {
        let unseen = topology.snapshot.cuda.known().is_some()
            && gpu.bus_id().is_some()
            && topology.cuda_ordinal(gpu).is_none();
        unseen
            && !topology.is_for_a_guest(gpu.id)
            && !topology.is_off_the_bus(gpu)
            && !case.topology.state(gpu).is_in_mig()
    };
    let from_cuda = case.gpus().filter(is_hidden_from_cuda).collect_vec();

    let mut evidence = Vec::new();
    for &id in &unlisted {
        if has_device_node(topology, id) {
            evidence.push(format!(
                "This process may use the device file of {id}, so the GPU is not hidden on \
                 purpose."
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
            format!(
                "NVML does not list {ids}. That is normal in a container or a Slurm job. Anywhere \
                 else, it means that a GPU has failed to start."
            )
        } else {
            format!("NVML does not list {ids}, and a GPU has failed to start.")
        });
    }
    if !from_cuda.is_empty() {
        let variable = topology.snapshot.cuda.known().and_then(|cuda| cuda.visible_devices.known());
        let variable = variable.map(|list| format!(" (CUDA_VISIBLE_DEVICES is {list:?})"));
        sentences.push(format!(
            "CUDA does not see {}{}.",
            names(&from_cuda),
            variable.unwrap_or_default()
        ));
    }
    let severity = if evidence.is_empty() { Severity::Note } else { Severity::Warning };
    let mut finding = Finding::new(Code::GpuHidden, non_empty(sentences)?.join(" "))
        .with_severity(severity)
        .because(abridged(evidence))
        .blaming(unlisted.iter().copied())
        .on(from_cuda);
    let mut events = unlisted.iter().flat_map(|&id| topology.logged_of(id)).map(Logged::event);
    if events.any(|event| event == Event::NoAddressSpace) {
        const MORE_ADDRESS_SPACE: &str = "The firmware has reserved too little address space for \
                                          the GPUs' memory windows (BARs). Turn on Above 4G \
                                          Decoding in the firmware, or boot with pci=realloc. For \
                                          a VM, give the guest a larger 64-bit MMIO window.";
        finding = finding.advise(Remedy::Lasting, MORE_ADDRESS_SPACE);
    }
    if !unlisted.is_empty() {
        finding = finding
            .advise(
                Remedy::Next,
                "Use `--expect gpus=N` to make a missing GPU a fault. The kernel log shows why a \
                 GPU failed to start:",
            )
            .run("sudo dmesg | grep NVRM");
    }
    Some(finding)
}

/// Whether this process may use the device node of a GPU that NVML does not list.
fn has_device_node(topology: &Topology<'_>, id: FunctionId) -> bool {
    topology.function(id).is_some_and(|function| function.device_node == Some(true))
}
