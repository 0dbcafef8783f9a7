//! The rule `flat-virtual-topology`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "flat-virtual-topology",
    severity: Severity::Note,
    tests: &[Test::Host(flat_vm)],
    summary: "This virtual machine hides the real PCIe tree.",
    meaning: "Each GPU sits on a root bus or an emulated port, so the labels describe the \
        hypervisor's layout and not the hardware.",
    why: "NCCL cannot see which NIC is near which GPU, so jobs that span machines can be slow.",
    fix: "Have the hypervisor show the real tree, or give NCCL a file that describes it.",
    without_root: "Set NCCL_TOPO_FILE to the file that the provider publishes for this type of \
        machine.",
};

/// A text may not say that it is from a VM, yet show a hypervisor's ports.
pub(crate) fn looks_virtual(case: &Case<'_>) -> bool {
    let mut hops = case.gpus().flat_map(|gpu| case.topology.hops_above(gpu.id));
    case.topology.is_virtual() || hops.any(|hop| hop.emulated_port)
}

fn flat_vm(case: &Case<'_>) -> Option<Finding> {
    const SUMMARY: &str = "This is a VM with each GPU on a root bus or an emulated port: the PCIe \
        labels are the hypervisor's, not the hardware's.";
    const FILE: &str = "For jobs that span machines, set NCCL_TOPO_FILE to the operator's description \
        of the real tree, so that NCCL finds each GPU's NIC.";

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
