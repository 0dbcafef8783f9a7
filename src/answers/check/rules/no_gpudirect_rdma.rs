//! The rule `no-gpudirect-rdma`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "no-gpudirect-rdma",
    severity: Severity::Warning,
    tests: &[Test::Host(without_gpudirect)],
    summary: "The NICs cannot reach GPU memory directly.",
    meaning: "A data-centre GPU shares a PCIe switch with an active RDMA NIC, but the kernel \
        offers neither nvidia-peermem nor DMA-BUF.",
    why: "Data for other machines is copied through host memory, which is slower.",
    fix: "Load the module nvidia-peermem, or install NVIDIA's open kernel modules.",
    without_root: "Jobs still work. Ask the operator to load the module.",
};

fn without_gpudirect(case: &Case<'_>) -> Option<Finding> {
    const LASTING: &str = "Load nvidia-peermem at boot, or install the open kernel modules, which \
        offer DMA-BUF on Linux 5.12 and later.";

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
        "The NICs beside {} cannot reach GPU memory, so data for other machines goes through the host.",
        names(&gpus)
    );
    let finding = Finding::new(Code::NoGpudirectRdma, summary)
        .on(gpus)
        .because(
            ["nvidia-peermem is not loaded, and the proprietary driver has no DMA-BUF.".into()],
        )
        .advise(Remedy::Lasting, LASTING)
        .advise(Remedy::Now, "Load the module, which needs NVIDIA's OFED:")
        .run("sudo modprobe nvidia-peermem");
    Some(finding)
}
