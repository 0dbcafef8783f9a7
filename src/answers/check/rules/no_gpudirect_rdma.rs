//! The rule `no-gpudirect-rdma`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "no-gpudirect-rdma",
    severity: Severity::Warning,
    tests: &[Test::Host(without_gpudirect)],
    summary: "The NICs cannot reach GPU memory directly.",
    meaning: "GPUDirect RDMA lets a NIC read and write GPU memory directly. It needs either the \
              kernel module nvidia-peermem or DMA-BUF support in the driver. A data-centre GPU \
              here shares a PCIe switch with an active RDMA NIC, but the kernel has neither.",
    why: "Data for other machines is copied through host memory, which is slower.",
    fix: "Load the module with `sudo modprobe nvidia-peermem`, or install NVIDIA's open kernel \
          modules, which support DMA-BUF.",
    without_root: "Jobs still work, but more slowly. Ask the administrator to load nvidia-peermem.",
};

fn without_gpudirect(case: &Case<'_>) -> Option<Finding> {
    const LASTING: &str = "Load nvidia-peermem at boot, or install NVIDIA's open kernel modules, \
                           which support DMA-BUF on Linux 5.12 and later.";

    let topology = case.topology;
    if RdmaSupport::of(topology) != RdmaSupport::Missing {
        return None;
    }
    let could_use_it = |gpu: &&Device| {
        let is_supported = |name: &str| !name.contains("GeForce") && !name.contains("TITAN");
        let is_in_reach = |nic: &Device| {
            topology.is_up(nic) && topology.label(gpu, nic).is_some_and(Label::is_switched)
        };
        topology.pci(gpu.id).has_nvidia_driver()
            && gpu.description().is_some_and(is_supported)
            && topology.nics().any(is_in_reach)
    };
    let gpus = non_empty(case.gpus().filter(could_use_it))?;
    let summary = format!(
        "The NICs near {} cannot reach GPU memory directly, so data for other machines is copied \
         through host memory.",
        names(&gpus)
    );
    let finding = Finding::new(Code::NoGpudirectRdma, summary)
        .on(gpus)
        .because(["nvidia-peermem is not loaded, and the proprietary driver does not support \
                   DMA-BUF."
            .into()])
        .advise(Remedy::Lasting, LASTING)
        .advise(Remedy::Now, "Load nvidia-peermem. It needs NVIDIA's OFED network drivers:")
        .run("sudo modprobe nvidia-peermem");
    Some(finding)
}
