//! Distinguishes the jobs on a GPU from processes that only keep it open.

use nvml_wrapper::Device;

use super::watchdog::Calls;

/// Each job as `NAME PID`, or `None` if NVML cannot list the compute processes.
pub(super) fn list(calls: &Calls, device: &Device<'_>) -> Option<Vec<String>> {
    let computing =
        calls.make("nvmlDeviceGetComputeRunningProcesses", || device.running_compute_processes());
    let drawing =
        calls.make("nvmlDeviceGetGraphicsRunningProcesses", || device.running_graphics_processes());
    let clients = calls
        .make("nvmlDeviceGetMPSComputeRunningProcesses", || device.mps_running_compute_processes());
    let is_mps_idle = clients.known().is_some_and(Vec::is_empty);

    let mut jobs = Vec::new();
    for pid in computing.known()?.iter().map(|process| process.pid) {
        let path =
            calls.make("nvmlSystemGetProcessName", || device.nvml().sys_process_name(pid, 256));
        let name = path.known().and_then(|path| path.rsplit('/').next()).unwrap_or("a process");
        // A process that also uses graphics is not a job: a remote desktop encodes video with CUDA.
        let draws = drawing.items().iter().any(|process| process.pid == pid);
        let is_idle_server = is_mps_idle && name == "nvidia-cuda-mps-server";
        if !draws && !is_idle_server {
            jobs.push(format!("{name} {pid}"));
        }
    }
    Some(jobs)
}
