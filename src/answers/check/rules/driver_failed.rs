//! The rule `driver-failed`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "driver-failed",
    severity: Severity::Warning,
    tests: &[Test::Host(failed)],
    summary: "NVML or CUDA is installed, but does not start.",
    meaning: "The report gives the error code and what it means. Nothing could be checked through \
        that driver, so the exit status is 3.",
    why: "No job can use the GPUs.",
    fix: "The usual cause is an update of the driver without a reboot, so reboot first. The \
        report has the fix for each other error code.",
    without_root: "In a container, remove any driver libraries that the image brings. Take CUDA's \
        `stubs` and `compat` folders out of LD_LIBRARY_PATH.",
};

const REBOOT: &str = "Reboot, so that the kernel module is the one that is installed. In a container, \
    remove any driver libraries that the image brings.";

const LOG: &str = "Find the cause in the kernel's log, and reboot if a GPU failed to start.";

/// What a failure means, and what to do about it. The two drivers number their results apart.
fn meaning(driver: &str, error: &ReadError) -> (&'static str, &'static str) {
    match (driver, error.code) {
        _ if error.cause == Cause::Timeout => (
            "It is slow to start or hung.",
            "Turn on persistence mode with nvidia-persistenced. If it hangs all the same, reboot.",
        ),
        _ if error.cause == Cause::Permission => (
            "This user may not open the driver's files.",
            "Allow access to /dev/nvidiactl and /dev/nvidia0 and on, also in the job's cgroup.",
        ),
        ("NVML", Some(18)) | ("CUDA", Some(803)) => {
            ("The library and the kernel module are of different versions.", REBOOT)
        }
        ("NVML", Some(9)) => (
            "It cannot reach the kernel module.",
            "Load the module and create /dev/nvidiactl, with nvidia-modprobe. Start a container with its GPUs.",
        ),
        ("NVML", Some(12)) => (
            "Only a part of the driver is installed.",
            "Install the driver again. Start a container with the capability utility.",
        ),
        ("CUDA", Some(3)) => (
            "The driver could not initialise, often since nvidia-uvm failed to.",
            "Load nvidia-uvm again, or reboot. If the kernel's log shows that HMM failed, load it with uvm_disable_hmm=1.",
        ),
        ("CUDA", Some(34)) => (
            "The libcuda that was found is the toolkit's stub.",
            "Take the toolkit's stubs folder out of LD_LIBRARY_PATH.",
        ),
        ("CUDA", Some(101)) => (
            "That is what CUDA answers when CUDA_VISIBLE_DEVICES names a GPU twice.",
            "Name each GPU once in CUDA_VISIBLE_DEVICES.",
        ),
        ("CUDA", Some(804)) => (
            "A forward-compatibility libcuda was found, which this GPU does not support.",
            "Remove the cuda-compat package, or take its folder off the library path.",
        ),
        ("CUDA", Some(999)) => (
            "That is the driver's unknown error: often nvidia-uvm is not loaded, or did not survive a suspend.",
            "Load nvidia-uvm again, or reboot.",
        ),
        ("NVML", Some(999)) => (
            "That is the driver's unknown error: a GPU has failed, or a container has lost its devices.",
            "Start the container again. If the host fails too, find the cause in the kernel's log.",
        ),
        _ => ("", LOG),
    }
}

/// Each driver that failed. A fabric that is not ready has its own finding.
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
            .advise(Remedy::First, "See what the driver logged, which a reboot erases:")
            .run("sudo dmesg | grep -iE 'NVRM|uvm'"),
    )
}

/// Whether the NVIDIA driver is known to have GPUs, or to be installed where no source says
/// more: whoever sends an error of nvidia-smi has one.
fn has_driver(topology: &Topology<'_>) -> bool {
    topology.snapshot.nvml.known().is_some()
        || topology.snapshot.origin.has(Source::SmiError)
        || topology.gpus_on_bus().any(|id| topology.has_nvidia_driver(id))
}
