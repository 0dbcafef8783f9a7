//! The rule `driver-failed`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "driver-failed",
    severity: Severity::Warning,
    tests: &[Test::Host(failed)],
    summary: "NVML or CUDA is installed, but does not start.",
    meaning: "topo could not initialise NVML (the driver's management library, which nvidia-smi \
              uses) or CUDA. The report gives the error code and what it means. topo could not \
              check anything through that library, so the exit status is 3.",
    why: "No job can use the GPUs.",
    fix: "The usual cause is a driver update without a reboot, so reboot first. For other causes, \
          the report gives the fix that belongs to the error code.",
    without_root: "In a container, remove any driver libraries that are included in the image. \
                   Remove CUDA's `stubs` and `compat` directories from LD_LIBRARY_PATH.",
};

/// What a failure means, and what to do about it.
fn meaning(driver: &str, error: &ReadError) -> (&'static str, &'static str) {
    let code = match error.cause {
        Cause::Timeout => "timeout".into(),
        Cause::Permission => "permission".into(),
        _ => error.code.unwrap_or(0).to_string(),
    };
    for [name, known, meaning, fix] in
        table::rows(include_str!("../../../../data/driver-errors.tsv"))
    {
        if known == code && (name == driver || name == "any") {
            return (meaning, fix);
        }
    }
    ("", "Look for the cause in the kernel log. Reboot if a GPU failed to start.")
}

/// Each driver library that failed, with its error. A fabric that is not ready is left out, because
/// it has its own finding.
pub(crate) fn failed_drivers<'a>(topology: &Topology<'a>) -> Vec<(&'static str, &'a ReadError)> {
    let is_bound = has_driver(topology);
    let errors =
        [("NVML", topology.snapshot.nvml.error()), ("CUDA", topology.snapshot.cuda.error())];
    let errors = errors.into_iter().filter_map(|(driver, error)| Some((driver, error?)));
    errors
        .filter(|(_, error)| {
            is_bound && !matches!(error.cause, Cause::FabricNotReady | Cause::Interrupted)
        })
        .collect()
}

fn failed(case: &Case<'_>) -> Option<Finding> {
    let failures = non_empty(failed_drivers(case.topology))?;
    let gpus: Vec<_> = case.gpus().collect();
    let drivers = words::list(failures.iter().map(|(driver, _)| driver));
    let summary = format!("{drivers} did not start, so {} could not be checked.", names(&gpus));
    let mut finding = Finding::new(Code::DriverFailed, summary).on(gpus);
    for (driver, error) in failures {
        let (meaning, advice) = meaning(driver, error);
        finding.evidence.push(format!("{}. {meaning}", error.reason).trim_end().into());
        if finding.advice.iter().all(|given| given.text != advice) {
            finding = finding.advise(Remedy::Lasting, advice);
        }
    }
    Some(
        finding
            .advise(Remedy::First, "Read the driver's messages now, because a reboot erases them:")
            .run("sudo dmesg | grep -iE 'NVRM|uvm'"),
    )
}

/// Whether the NVIDIA driver is known to be present: NVML answered, or a GPU is bound to the
/// driver. A pasted error of nvidia-smi also counts, because nvidia-smi comes with the driver.
fn has_driver(topology: &Topology<'_>) -> bool {
    topology.snapshot.nvml.known().is_some()
        || topology.snapshot.origin.has(Source::SmiError)
        || topology.gpus_on_bus().any(|id| topology.pci(id).has_nvidia_driver())
}
