//! The rule `kernel-reports`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "kernel-reports",
    severity: Severity::Warning,
    tests: &[Test::Host(in_kernel_log), Test::Host(nonfatal), Test::Doubt(log_in_doubt)],
    summary: "The kernel has logged PCIe or NVLink errors since the last boot.",
    meaning: "The kernel log has an IOMMU fault, an uncorrected PCIe error (AER), an NVLink error \
              of a GPU (Xid) or a fatal error of an NVSwitch (SXid). A fatal error makes this \
              finding a fault, unless the live test has since moved data over those links. Events \
              that the driver calls nonfatal are only a note.",
    why: "A failed link stops the jobs that use it. They often hang without an error message.",
    fix: "Save the driver's log with `sudo nvidia-bug-report.sh`, and power the machine off and \
          on. If the errors return, have the card, its slot or the board repaired. For IOMMU \
          faults, boot with the kernel option `iommu=pt`.",
    without_root: "You cannot repair this without root. Send the report to the administrator, and \
                   use another machine.",
};

fn in_kernel_log(case: &Case<'_>) -> Option<Finding> {
    const IOMMU: &str = "To stop the IOMMU faults, boot with the kernel option iommu=pt (on Arm, \
                         iommu.passthrough=1).";
    const LINK: &str = "A link or a GPU has failed since the last boot. Drain the machine and \
                        power it off and on. If the errors return, have the card, its slot or the \
                        board repaired.";

    let topology = case.topology;
    let matters = |logged: &&Logged| {
        let id = logged.function.into();
        let gpus = gpus_at(case, id);
        // A lost GPU is skipped, because `gpu-lost` quotes all its events.
        let is_lost = gpus.iter().any(|gpu| gpu.id == id && topology.is_off_the_bus(gpu));
        let is_nvswitch = topology.pci(id).is_nvswitch();
        logged.event().is_of_a_link() && !is_lost && (is_nvswitch || !gpus.is_empty())
    };
    let logged = non_empty(topology.snapshot.kernel_log.items().iter().filter(matters))?;
    let (mut devices, mut pairs) = (BTreeSet::new(), Vec::new());
    for one in &logged {
        let gpus = non_empty(gpus_at(case, one.function.into()).iter().map(|gpu| gpu.id));
        devices.extend(gpus.unwrap_or_else(|| vec![one.function.into()]));
        pairs.extend(pairs_through(case, one.function.into(), one.event().is_nvlink()));
    }
    // A reset does not clear the kernel log. If data has since crossed those links, they work
    // again, whatever the log says.
    let works_again = !pairs.is_empty() && pairs.iter().all(|pair| pair.verdict() == Verdict::Ok);
    let fatal = logged.iter().filter(|one| one.event().is_fatal()).collect_vec();
    let severity = if fatal.is_empty() || works_again && case.report.live {
        Severity::Warning
    } else {
        Severity::Fault
    };
    let what = match fatal[..] {
        [] => "errors",
        _ if fatal.iter().any(|one| one.event().is_nvlink()) => "fatal NVLink errors",
        _ => "fatal PCIe errors",
    };
    let summary =
        format!("The kernel has logged {what} for {} since the last boot.", case.name(&devices));
    let advice = logged
        .iter()
        .map(|one| if one.event() == Event::IommuFault { IOMMU } else { LINK })
        .unique()
        .join(" ");
    let finding = Finding::new(Code::KernelReports, summary)
        .with_severity(severity)
        .because(abridged(logged.iter().map(|one| quote(case, one))))
        .on_pairs(pairs)
        .blaming(devices)
        .advise(Remedy::Lasting, advice)
        .save_the_log_first();
    Some(finding)
}

fn nonfatal(case: &Case<'_>) -> Option<Finding> {
    let logged = case.gpus().flat_map(|gpu| case.topology.logged_of(gpu.id));
    let logged = non_empty(logged.filter(|one| matches!(one.event(), Event::NonfatalXid(_))))?;
    let gpus: BTreeSet<FunctionId> = logged.iter().map(|one| one.function.into()).collect();
    let summary = format!(
        "The kernel has logged NVLink events for {} that the driver calls nonfatal. They need no \
         action.",
        case.name(&gpus)
    );
    let finding =
        Finding::new(Code::KernelReports, summary).with_severity(Severity::Note).blaming(gpus);
    Some(finding.because(abridged(logged.iter().map(|one| quote(case, one)))))
}

fn log_in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let text = match &case.topology.snapshot.kernel_log {
        Fact::Unreadable(error) => format!("what the kernel has logged ({})", error.reason),
        Fact::NotCollected => "what the kernel has logged".into(),
        Fact::Known(logged) => return errors_of_unknown_functions(case, logged),
        Fact::Absent => return None,
    };
    Some(Unknown::limit("kernel-log", text))
}

/// Reports PCIe errors of functions that may or may not be between a GPU and the host. That cannot
/// be decided if the source does not give the PCI addresses of the bridges above each GPU.
fn errors_of_unknown_functions(case: &Case<'_>, logged: &[Logged]) -> Option<Unknown> {
    let topology = case.topology;
    let is_traced = |gpu: &Device| {
        topology.host_bridge_of(gpu).is_some()
            && topology.chain(gpu.id).iter().all(|id| id.address().is_some())
    };
    if case.gpus().all(is_traced) {
        return None;
    }
    let may_be_above_a_gpu =
        |&id: &BusId| may_be_bridge(topology, id.into()) && gpus_at(case, id.into()).is_empty();
    let pcie_errors = logged.iter().filter(|one| one.event().is_of_pcie());
    let functions =
        non_empty(pcie_errors.map(|one| one.function).unique().filter(may_be_above_a_gpu))?;
    let text = format!(
        "the kernel log has errors for {}, and the input does not show whether that is a GPU or a \
         PCIe port above one",
        words::some(functions, 4)
    );
    Some(Unknown::gap("kernel-log", text))
}

/// Whether a function is a bridge, or too little is known to rule that out.
fn may_be_bridge(topology: &Topology<'_>, id: FunctionId) -> bool {
    topology
        .snapshot
        .pci
        .get(&id)
        .is_none_or(|function| function.is_bridge() || function.class.known().is_none())
}
