//! Whether the RDMA NICs can reach the GPUs' memory.

use super::Topology;

/// How the kernel gives a NIC access to a GPU's memory, which GPUDirect RDMA needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RdmaSupport {
    PeerMemory,
    /// The open kernel module on Linux 5.12 or later.
    DmaBuf,
    Missing,
    Unknown,
}

impl RdmaSupport {
    pub(crate) fn of(topology: &Topology<'_>) -> Self {
        let nccl = &topology.snapshot.nccl;
        let has_dma_buf = topology.snapshot.host.kernel.known().and_then(|release| {
            let mut numbers = release.split(['.', '-']).map(|number| number.parse::<u32>().ok());
            Some((numbers.next()??, numbers.next()??) >= (5, 12))
        });
        // Other vendors' NICs, such as Amazon's, come with plugins and modules of their own.
        let only_mellanox = topology.nics().all(|nic| nic.in_smi);
        match (nccl.peer_memory.get(), nccl.open_driver.get(), has_dma_buf) {
            (Some(true), ..) => Self::PeerMemory,
            (_, Some(true), Some(true)) => Self::DmaBuf,
            // Distributions backport DMA-BUF to older kernels, so only the proprietary driver rules
            // it out.
            (Some(false), Some(false), _) if only_mellanox => Self::Missing,
            _ => Self::Unknown,
        }
    }
}
