//! What the NVIDIA kernel modules show. They serve the files in `/proc` and `/dev` themselves, so
//! reading those hangs where NVML does.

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

    /// For each GPU that the driver has and NVML does not list: whether its device node may be
    /// used. A container has no node for a GPU that is not its own, and a cgroup forbids it.
    pub(in crate::probe) fn add_device_nodes(&self, snapshot: &mut Snapshot) {
        let Some(listed) = snapshot.gpus.known() else { return };
        for (&id, gpu) in
            snapshot.pci.iter_mut().filter(|(_, gpu)| gpu.is_gpu() && gpu.has_nvidia_driver())
        {
            if listed.iter().all(|listed| listed.function.get() != Some(id))
                && let Some(Ok(minor)) =
                    self.information(id, "Device Minor:").map(|minor| minor.parse::<u32>())
            {
                // Opening the node would start the GPU. This asks the same cgroup, and does not.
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

/// Where NCCL looks for a module that lets a NIC at a GPU's memory.
const PEER_MEMORY_MODULES: [&str; 3] = [
    "sys/module/nvidia_peermem",
    "sys/kernel/mm/memory_peers/nv_mem",
    "sys/kernel/mm/memory_peers/nv_mem_nc",
];
