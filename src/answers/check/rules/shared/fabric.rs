//! Groups GPUs by the state of their NVSwitch fabric, and says how to repair it.

use super::*;

/// The GPUs, grouped by something about their fabric.
pub(crate) fn by_fabric<'a, K: Ord>(
    case: &Case<'a>,
    key: impl Fn(&Device, Fabric) -> Option<K>,
) -> BTreeMap<K, Vec<&'a Device>> {
    let mut groups: BTreeMap<K, Vec<&Device>> = BTreeMap::new();
    for gpu in case.gpus() {
        if let Some(key) = case.topology.state(gpu).fabric.get().and_then(|fabric| key(gpu, fabric))
        {
            groups.entry(key).or_default().push(gpu);
        }
    }
    groups
}

pub(crate) fn repair_fabric(case: &Case<'_>, finding: Finding) -> Finding {
    const RACK: &str = "A tray of this kind runs no fabric manager of its own. Have the rack's operator \
        check its NVLink partition and the switch trays, then reset the GPUs.";
    const INSTALL: &str =
        "Install the fabric manager of exactly the driver's version, and enable it at boot.";
    const MODULES: &str = "On these GPUs it also needs the modules mlx5_ib and ib_umad.";
    const GUEST: &str = "In a VM without the NVSwitches, it runs on the host: ask the operator.";
    const RESTART: &str =
        "Stop all jobs. Then stop the fabric manager, reset the GPUs, and start it:";

    let product = case.gpus().find_map(|gpu| case.topology.product(gpu));
    let look = |finding: Finding| {
        finding
            .advise(Remedy::First, "Note the fabric's state, which a reset erases:")
            .run("nvidia-smi -q | grep -A 12 Fabric")
    };
    if case.gpus().any(|gpu| case.topology.bypasses_pcie(gpu)) {
        return look(finding.advise(Remedy::Lasting, RACK));
    }
    let mut lasting = vec![INSTALL];
    if product.is_some_and(|product| product.name.starts_with('B')) {
        lasting.push(MODULES);
    }
    if case.topology.is_virtual() {
        lasting.push(GUEST);
    }
    let finding = finding.advise(Remedy::Lasting, lasting.join(" ")).advise(Remedy::Now, RESTART).run(
        "sudo systemctl stop nvidia-fabricmanager; sudo nvidia-smi -r; sudo systemctl start nvidia-fabricmanager",
    );
    look(finding)
}
