//! The rule `gpu-unhealthy`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "gpu-unhealthy",
    severity: Severity::Fault,
    tests: &[Test::Each(unhealthy), Test::Doubt(unread), Test::Doubt(unknown_xids)],
    summary: "A GPU has recorded errors, and needs a reset, a reboot or a replacement.",
    meaning: "The GPU reports one of these: uncorrected memory (ECC) errors, a bad memory row \
              whose remapping is pending or has failed, too many SRAM errors, or a request for a \
              recovery action. Or the kernel log has an Xid (an error report of the NVIDIA \
              driver) for which NVIDIA's catalogue asks for an action. The finding is only a \
              warning if the reset can wait. topo does not report corrected errors, lifetime \
              counts or finished remappings.",
    why: "Such a GPU often passes a short test. A long job on it later crashes, hangs, or \
          computes with wrong data.",
    fix: "Save the driver's log with `sudo nvidia-bug-report.sh`. Then stop the GPU's jobs and \
          reset it with `sudo nvidia-smi --gpu-reset`, or reboot. Have the GPU replaced if a \
          remapping has failed, if it has more SRAM errors than NVIDIA allows, or if the errors \
          return.",
    without_root: "Exclude the GPU with CUDA_VISIBLE_DEVICES. If you rent the machine, send the \
                   report to the provider and ask for another machine.",
};

/// Gives one finding for each GPU, because each may need a different repair.
fn unhealthy(case: &Case<'_>) -> Vec<Finding> {
    logged_or_checked(case).into_iter().filter_map(|id| of_gpu(case, id)).collect()
}

fn of_gpu(case: &Case<'_>, id: FunctionId) -> Option<Finding> {
    let topology = case.topology;
    let gpu = case.gpus().find(|gpu| gpu.id == id);
    if gpu.is_some_and(|gpu| topology.is_off_the_bus(gpu)) {
        return None;
    }
    let mut troubles = gpu.map(|gpu| Repair::of_readings(topology.state(gpu))).unwrap_or_default();
    let mut evidence = troubles
        .iter()
        .map(|(_, trouble)| format!("{}.", words::capitalised(trouble)))
        .collect_vec();
    let events = topology.uncleared_events(id);
    for logged in &events {
        troubles
            .extend(Repair::of_event(logged.event()).map(|(repair, what)| {
                (repair, format!("of this event in the kernel log: {what}"))
            }));
    }
    let repair = troubles.iter().map(|&(repair, _)| repair).max()?;
    let (_, trouble) = troubles.iter().find(|&&(own, _)| own == repair)?;
    if evidence.len() == 1 && troubles[0].0 == repair {
        evidence.clear();
    }
    evidence.extend(events.iter().map(|logged| quote(case, logged)));
    let need = match repair {
        Repair::Watch => "may be unhealthy",
        Repair::ResetSoon => "needs a reset soon",
        Repair::Reset => "needs a reset",
        Repair::Reboot => "needs a reboot",
        Repair::PowerCables => "does not get enough power",
        Repair::Replace => "must be replaced",
    };
    let name = gpu.map_or_else(|| format!("The GPU at {id}"), Device::to_string);
    let summary = format!("{name} {need}, because {trouble}.");
    let finding = Finding::new(Code::GpuUnhealthy, summary)
        .with_severity(if repair.is_urgent() { Severity::Fault } else { Severity::Warning })
        .blaming([id])
        .because(abridged(evidence))
        .save_the_log_first();
    let leave_out = gpu.filter(|gpu| gpu.is_numbered && case.gpus().count() > 1).map(|gpu| gpu.id);
    Some(Finding { leave_out, ..with_repair(finding, repair, id) })
}

fn with_repair(finding: Finding, repair: Repair, id: FunctionId) -> Finding {
    const AGAIN: &str = "If the errors return, have the GPU replaced.";
    let finding = match repair {
        Repair::Watch => {
            return finding.advise(
                Remedy::Lasting,
                "NVIDIA documents no fix for this. If jobs fail on this GPU, reboot, and send the \
                 driver's log to the vendor.",
            );
        }
        Repair::ResetSoon | Repair::Reset => {
            let when = if repair == Repair::Reset {
                "Stop the GPU's jobs and"
            } else {
                "When the GPU's jobs have ended,"
            };
            let gpu = id.address().map(|address| format!(" -i {address}")).unwrap_or_default();
            let text = format!("{when} reset it. If the reset is refused, reboot. {AGAIN}");
            finding.advise(Remedy::Lasting, text).run(format!("sudo nvidia-smi --gpu-reset{gpu}"))
        }
        Repair::Reboot => finding
            .advise(Remedy::Lasting, format!("Stop the machine's jobs and reboot it. {AGAIN}")),
        Repair::PowerCables => finding
            .advise(Remedy::Lasting, "Power the machine off, and check the GPU's power cables."),
        Repair::Replace => finding.advise(
            Remedy::Lasting,
            "A reset does not fix this. Send this report and the driver's log to the vendor, and \
             ask for a replacement (RMA).",
        ),
    };
    finding.advise(
        Remedy::Next,
        "If you rent this machine, send this report to the provider and ask for another one.",
    )
}

/// Reports the health readings that are missing. One that needs root only limits the check. One
/// that failed makes the check incomplete, because it may hide an unhealthy GPU.
fn unread(case: &Case<'_>) -> Option<Unknown> {
    let states = case.gpus().map(|gpu| (gpu, case.topology.state(gpu)));
    let states = non_empty(states.filter(|(_, state)| !state.is_unresponsive()))?;
    let errors = states.iter().flat_map(|&(gpu, state)| {
        state
            .health
            .iter()
            .filter_map(move |(indicator, reading)| Some((gpu, indicator, reading.error()?)))
    });
    let (denied, failed): (Vec<_>, Vec<_>) =
        errors.partition(|(.., error)| error.cause == Cause::Permission);
    if let Some((gpu, _, error)) = failed.first() {
        return Some(Unknown::gap(
            "health",
            format!("the health of {gpu} could not be read ({})", error.reason),
        ));
    }
    let has_readings = |gpu: &Gpu| gpu.health.len() > 2;
    let text = if !states.iter().all(|(_, state)| has_readings(state)) {
        "whether the GPUs' memory is healthy (`nvidia-smi -q` shows that)".into()
    } else {
        let indicators =
            non_empty(denied.iter().map(|(_, indicator, _)| indicator.into_str()).unique())?;
        format!("the GPUs' {} (reading that needs root)", words::list(indicators))
    };
    Some(Unknown::limit("health", text))
}

fn unknown_xids(case: &Case<'_>) -> Option<Unknown> {
    let events =
        logged_or_checked(case).into_iter().flat_map(|id| case.topology.uncleared_events(id));
    let unknown = events.map(Logged::event).filter(|event| event.xid().is_none());
    let codes = words::some(non_empty(unknown.filter_map(Event::first_xid).unique())?, 6);
    let text = format!(
        "the kernel has logged Xid {codes}, which topo does not know. Look it up in NVIDIA's Xid \
         catalogue"
    );
    Some(Unknown::gap("xid", text))
}
