//! The rule `flat-virtual-topology`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "flat-virtual-topology",
    severity: Severity::Note,
    tests: &[Test::Host(flat_vm)],
    summary: "This virtual machine hides the real PCIe tree.",
    meaning: "Each GPU is attached directly to a root bus or to an emulated port. The labels in \
              the matrix therefore describe the hypervisor's layout, and not the hardware.",
    why: "NCCL cannot see which NIC is near which GPU, so multi-node jobs can be slow.",
    fix: "Configure the hypervisor to show the real PCIe tree, or give NCCL a topology file that \
          describes it.",
    without_root: "Set NCCL_TOPO_FILE to the topology file that the provider publishes for this \
                   type of machine.",
};

/// Whether the machine seems to be a VM. An imported text may not say so, but may still show the
/// ports that a hypervisor emulates.
pub(crate) fn looks_virtual(case: &Case<'_>) -> bool {
    let mut hops = case.gpus().flat_map(|gpu| case.topology.hops_above(gpu.id));
    case.topology.is_virtual() || hops.any(|hop| hop.emulated_port)
}

fn flat_vm(case: &Case<'_>) -> Option<Finding> {
    const SUMMARY: &str = "This is a VM in which each GPU is on a root bus or an emulated port. \
                           The PCIe labels therefore describe the hypervisor's layout, and not \
                           the hardware.";
    const FILE: &str = "For multi-node jobs, set NCCL_TOPO_FILE to the provider's topology file, \
                        which describes the real PCIe tree. NCCL can then find the NIC nearest to \
                        each GPU.";

    let gpus = case.topology.gpus();
    let is_flat = |gpu: &Device| match case.topology.hops_above(gpu.id)[..] {
        [own] => own.emulated_port || own.port.is_none() && own.lower_is_placed(),
        _ => false,
    };
    if !looks_virtual(case) || gpus.len() < 2 || !gpus.iter().all(is_flat) {
        return None;
    }
    let finding = Finding::new(Code::FlatVirtualTopology, SUMMARY).on(gpus);
    let has_nics = case.topology.nics().next().is_some();
    Some(if has_nics { finding.advise(Remedy::Workaround, FILE) } else { finding })
}
