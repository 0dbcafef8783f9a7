//! Reads what the NVIDIA kernel modules report. The modules themselves serve these files in `/proc`
//! and `/dev`, so if NVML hangs, reading them hangs too.

use rustix::fs::Access;

use super::Sysfs;
use crate::snapshot::{Fact, FunctionId, Nccl, Snapshot};

impl Sysfs {
    /// Names the GPUs as the kernel module does.
    pub(in crate::probe) fn add_models(&self, snapshot: &mut Snapshot) {
        for (&id, gpu) in snapshot.pci.iter_mut().filter(|(_, function)| function.is_gpu()) {
            gpu.model = self.information(id, "Model:");
        }
    }

    /// For each GPU that is bound to the driver but not listed by NVML, records whether its device
    /// node is accessible. In a container, a GPU that is not assigned to it has no device node, or
    /// a cgroup forbids access.
    pub(in crate::probe) fn add_device_nodes(&self, snapshot: &mut Snapshot) {
        let Some(listed) = snapshot.gpus.known() else { return };
        for (&id, gpu) in
            snapshot.pci.iter_mut().filter(|(_, gpu)| gpu.is_gpu() && gpu.has_nvidia_driver())
        {
            if listed.iter().all(|listed| listed.function.get() != Some(id))
                && let Some(Ok(minor)) =
                    self.information(id, "Device Minor:").map(|minor| minor.parse::<u32>())
            {
                // Opening the node would start the GPU. `access` checks the same cgroup rules
                // without starting it.
                let node = self.folder("dev").path(&format!("nvidia{minor}"));
                gpu.device_node =
                    Some(rustix::fs::access(node, Access::READ_OK | Access::WRITE_OK).is_ok());
            }
        }
    }

    fn information(&self, gpu: FunctionId, key: &str) -> Option<String> {
        let text = self.folder(format!("proc/driver/nvidia/gpus/{gpu}")).text("information");
        text.known()?.lines().find_map(|line| Some(line.strip_prefix(key)?.trim().into()))
    }

    pub(in crate::probe) fn rdma_support(&self) -> Nccl {
        // The kernel marks a module under a proprietary licence with a P.
        let taint = self.folder("sys/module/nvidia").text("taint");
        let is_loaded = |folder: &&str| self.folder(folder).text("version").known().is_some();
        let peer_memory = match (PEER_MEMORY_MODULES.iter().any(is_loaded), taint.known()) {
            // A copy of sysfs may have left out the modules.
            (false, None) => Fact::NotCollected,
            (loaded, _) => Fact::Known(loaded),
        };
        Nccl {
            peer_memory,
            open_driver: taint.map(|taint| !taint.contains('P')),
            ..Nccl::default()
        }
    }
}

/// Where NCCL looks for a kernel module that lets a NIC access GPU memory.
const PEER_MEMORY_MODULES: [&str; 3] = [
    "sys/module/nvidia_peermem",
    "sys/kernel/mm/memory_peers/nv_mem",
    "sys/kernel/mm/memory_peers/nv_mem_nc",
];
