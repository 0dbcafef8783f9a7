//! Reads NVML, which is loaded at run time. It is never asked for a label or an affinity: that
//! would make `topo compare` circular.

mod counters;
mod health;
mod jobs;
mod links;
mod raw;
mod watchdog;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

pub(super) use counters::counters;
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{P2pCapabilitiesIndex, P2pStatus as RawStatus};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::{
    field_id as field, nvmlReturn_enum_NVML_ERROR_DRIVER_NOT_LOADED as NOT_LOADED,
};
use watchdog::{ATTACH, Calls, INIT, Watchdog};

use super::{Depth, Probe, Scope};
use crate::snapshot::{
    BusId, Capability, Cause, Fabric, FabricState, Fact, FunctionId, Gpu, Nvml, P2pStatus, Snapshot,
};

type Handle = Arc<Device<'static>>;

/// NVML is never shut down. A thread that hung may still be inside it, and while it is open the
/// GPUs stay initialised for the live test.
static LIBRARY: OnceLock<nvml_wrapper::Nvml> = OnceLock::new();

/// NVML while it initialises.
pub(super) struct Starting<'a> {
    watchdog: Watchdog<'a>,
    library: Receiver<Fact<&'static nvml_wrapper::Nvml>>,
}

pub(super) fn start(probe: &Probe) -> Starting<'_> {
    let watchdog = Watchdog::new(probe);
    let library = watchdog.begin(|calls| {
        Fact::from(LIBRARY.get()).or_else(|| {
            calls.make(INIT, nvml_wrapper::Nvml::init).map(|nvml| LIBRARY.get_or_init(|| nvml))
        })
    });
    Starting { watchdog, library }
}

impl Starting<'_> {
    pub(super) fn add_to(mut self, snapshot: &mut Snapshot, scope: &Scope) {
        let watchdog = &mut self.watchdog;
        let health = scope.depth >= Depth::Health;
        let system = watchdog.finish(&self.library).and_then(|library| {
            watchdog.run(move |calls| read_system(calls, library, health).map(|s| (library, s)))
        });
        snapshot.nvml = system.map(|(library, (nvml, count))| {
            let (mut gpus, mut handles) = (Vec::new(), Vec::new());
            for index in 0..count {
                let (gpu, handle) = read_gpu(watchdog, library, index, scope);
                handles.push(if gpu.is_unresponsive() {
                    None
                } else {
                    gpu.function.get().zip(handle)
                });
                gpus.push(Gpu { number: Fact::Known(index), ..gpu });
            }
            if health {
                await_fabric(watchdog, &mut gpus, &handles);
            }
            add_p2p(watchdog, &mut gpus, &handles, &scope.p2p);
            snapshot.gpus = Fact::Known(gpus);
            nvml
        });
        // "Driver not loaded" is a failure only if sysfs shows devices that are bound to the
        // driver.
        let is_loaded = snapshot.pci.values().any(|function| function.has_nvidia_driver());
        if !is_loaded && snapshot.nvml.error().is_some_and(|error| error.code == Some(NOT_LOADED)) {
            snapshot.nvml = Fact::Absent;
        }
    }
}

/// The facts about the whole machine, and the number of GPUs.
fn read_system(calls: &Calls, library: &nvml_wrapper::Nvml, health: bool) -> Fact<(Nvml, u32)> {
    let driver = calls.make("nvmlSystemGetDriverVersion", || library.sys_driver_version());
    let confidential_computing = if health {
        calls.make("nvmlSystemGetConfComputeState", || raw::confidential_computing(library))
    } else {
        Fact::NotCollected
    };
    calls.make("nvmlDeviceGetCount", || library.device_count()).and_then(|count| match count {
        0 => Fact::unreadable(Cause::Error, "NVML lists no GPU"),
        _ => Fact::Known((Nvml { driver, confidential_computing }, count)),
    })
}

/// Reads one GPU. Each stage is a separate watchdog job, so that a hang does not lose the results
/// of earlier stages.
fn read_gpu(
    watchdog: &mut Watchdog<'_>,
    library: &'static nvml_wrapper::Nvml,
    index: u32,
    scope: &Scope,
) -> (Gpu, Option<Handle>) {
    let found = watchdog.run(move |calls| {
        calls.make(ATTACH, || library.device_by_index(index)).and_then(|device| {
            let pci = calls.make("nvmlDeviceGetPciInfo", || device.pci_info());
            pci.map(|pci| {
                (Arc::new(device), pci.bus_id.parse::<BusId>().ok().map(FunctionId::from))
            })
        })
    });
    let Fact::Known((handle, bus_id)) = found else {
        return (Gpu { function: found.and_then(|_| Fact::Absent), ..Gpu::default() }, None);
    };
    let mut gpu = Gpu { function: bus_id.into(), ..Gpu::default() };
    let mut stages: Vec<fn(&Calls, &Device<'_>, &mut Gpu)> = vec![read_identity];
    if scope.nvlinks {
        stages.push(read_nvlinks);
    }
    if scope.depth >= Depth::Health {
        stages.push(read_state);
        stages.push(health::read);
    }
    for read in stages {
        let (device, mut draft) = (Arc::clone(&handle), gpu.clone());
        match watchdog.run(move |calls| {
            read(calls, &device, &mut draft);
            Fact::Known(draft)
        }) {
            Fact::Known(draft) => gpu = draft,
            failure => gpu.error = failure.error().cloned(),
        }
        if gpu.is_unresponsive() {
            break;
        }
    }
    (gpu, Some(handle))
}

fn read_identity(calls: &Calls, device: &Device<'_>, gpu: &mut Gpu) {
    gpu.name = calls.make("nvmlDeviceGetName", || device.name());
    gpu.uuid = calls.make("nvmlDeviceGetUUID", || device.uuid());
    gpu.numa_node = calls.make("nvmlDeviceGetNumaNodeId", || device.numa_node_id());
    let shared = calls.make("nvmlDeviceGetMultiGpuBoard", || device.is_multi_gpu_board());
    gpu.board = shared.and_then(|shared| {
        if shared { calls.make("nvmlDeviceGetBoardId", || device.board_id()) } else { Fact::Absent }
    });
}

fn read_nvlinks(calls: &Calls, device: &Device<'_>, gpu: &mut Gpu) {
    gpu.nvlinks = links::bundles(calls, device);
    gpu.nvlink_mb_per_s = gpu.nvlinks.as_ref().and_then(|_| links::speed(calls, device));
    gpu.fabric = fabric(calls, device);
}

fn fabric(calls: &Calls, device: &Device<'_>) -> Fact<Fabric> {
    calls
        .make("nvmlDeviceGetGpuFabricInfoV", || raw::fabric(device))
        .or_else(|| calls.make("nvmlDeviceGetGpuFabricInfo", || raw::older_fabric(device)))
}

/// Waits for the GPUs to register with the NVLink fabric. Registration takes some seconds, and
/// restarts whenever a GPU is initialised, which NVML has just done.
fn await_fabric(
    watchdog: &mut Watchdog<'_>,
    gpus: &mut [Gpu],
    handles: &[Option<(FunctionId, Handle)>],
) {
    const PAUSE: Duration = Duration::from_millis(250);
    let probe = watchdog.probe;
    let end = Instant::now() + probe.deadline.mul_f64(1.5);
    let is_registering = |gpu: &Gpu| {
        gpu.fabric.get().is_some_and(|fabric| fabric.state == FabricState::InProgress)
            && !gpu.is_in_mig()
    };
    for (gpu, handle) in gpus.iter_mut().zip(handles) {
        let Some((_, device)) = handle else { continue };
        while is_registering(gpu) && !probe.observer.stopped() {
            let device = Arc::clone(device);
            gpu.fabric = watchdog.run(move |calls| fabric(calls, &device));
            if !is_registering(gpu) || Instant::now() > end {
                break;
            }
            thread::sleep(PAUSE);
        }
    }
}

fn read_state(calls: &Calls, device: &Device<'_>, gpu: &mut Gpu) {
    gpu.serial = calls.make("nvmlDeviceGetSerial", || device.serial());
    gpu.mig = calls.make("nvmlDeviceGetMigMode", || Ok(device.mig_mode()?.current != 0));
    gpu.processes = calls
        .make("nvmlDeviceGetComputeRunningProcesses", || device.running_compute_processes_count());
    if gpu.processes.get() > Some(0) {
        gpu.jobs = jobs::list(calls, device);
    }
    let memory = calls
        .make("nvmlDeviceGetMemoryInfo_v2", || {
            device.memory_info().map(|info| (info.total, info.used))
        })
        .or_else(|| calls.make("nvmlDeviceGetMemoryInfo", || raw::older_memory(device)));
    gpu.memory_mib = memory.clone().map(|(total, _)| total >> 20);
    gpu.memory_used_mib = memory.map(|(_, used)| used >> 20);
    gpu.c2c_links = links::count(calls, device, field::NVML_FI_DEV_C2C_LINK_COUNT);
    gpu.switch_links =
        links::count(calls, device, field::NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT);
}

fn add_p2p(
    watchdog: &mut Watchdog<'_>,
    gpus: &mut [Gpu],
    handles: &[Option<(FunctionId, Handle)>],
    capabilities: &[Capability],
) {
    let peers: Arc<[(FunctionId, Handle)]> = handles.iter().flatten().cloned().collect();
    for (gpu, handle) in gpus.iter_mut().zip(handles) {
        let Some((own, device)) = handle else { continue };
        for &capability in capabilities {
            let (own, device, peers) = (*own, Arc::clone(device), Arc::clone(&peers));
            let row = watchdog.run(move |calls| {
                let status = |(id, peer): &(FunctionId, Handle)| -> (FunctionId, P2pStatus) {
                    let ask = || p2p_status(&device, peer, capability);
                    (
                        *id,
                        calls
                            .make("nvmlDeviceGetP2PStatus", ask)
                            .get()
                            .unwrap_or(P2pStatus::Unknown),
                    )
                };
                Fact::Known(peers.iter().filter(|peer| peer.0 != own).map(status).collect())
            });
            let hung = row.failed_with(Cause::Timeout);
            gpu.p2p.insert(capability, row);
            if hung {
                break;
            }
        }
    }
}

fn p2p_status(
    from: &Device<'_>,
    to: &Device<'_>,
    capability: Capability,
) -> Result<P2pStatus, NvmlError> {
    let index = match capability {
        Capability::Read => P2pCapabilitiesIndex::Read,
        Capability::Write => P2pCapabilitiesIndex::Write,
        Capability::Nvlink => P2pCapabilitiesIndex::NvLink,
        Capability::Atomics => P2pCapabilitiesIndex::Atomics,
        // Newer NVML headers call this one PCI.
        Capability::Pcie => P2pCapabilitiesIndex::Prop,
    };
    Ok(match from.p2p_status(to, index)? {
        RawStatus::Ok => P2pStatus::Ok,
        RawStatus::ChipsetNotSupported => P2pStatus::ChipsetNotSupported,
        RawStatus::GpuNotSupported => P2pStatus::GpuNotSupported,
        RawStatus::IohTopologyNotSupported => P2pStatus::TopologyNotSupported,
        RawStatus::DisabledByRegkey => P2pStatus::DisabledByRegkey,
        RawStatus::NotSupported => P2pStatus::NotSupported,
        RawStatus::Unknown => P2pStatus::Unknown,
    })
}

/// One line for each thing that went wrong, naming the GPUs that it happened to.
pub(super) fn warnings(gpus: &[Gpu]) -> Vec<String> {
    let mut by_reason: BTreeMap<&str, BTreeSet<usize>> = BTreeMap::new();
    for (index, gpu) in gpus.iter().enumerate() {
        for error in gpu.errors() {
            by_reason.entry(&error.reason).or_default().insert(index);
        }
    }
    let line = |(reason, gpus): (&str, BTreeSet<usize>)| -> String {
        format!("{}: {reason}", crate::util::words::gpus(gpus))
    };
    by_reason.into_iter().map(line).collect()
}
