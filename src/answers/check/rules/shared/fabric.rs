//! Groups GPUs by the state of their NVSwitch fabric, and says how to repair it.

use super::*;

/// Groups the GPUs by a key that is computed from their fabric state.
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
    const RACK: &str = "This kind of compute tray does not run its own fabric manager. Ask the \
                        rack's administrator to check its NVLink partition and the switch trays. \
                        Then reset the GPUs.";
    const INSTALL: &str = "Install the fabric manager with exactly the same version as the \
                           driver, and enable it at boot.";
    const MODULES: &str = "With these GPUs, it also needs the kernel modules mlx5_ib and ib_umad.";
    const GUEST: &str = "If this VM does not have the NVSwitches, the fabric manager runs on the \
                         host, so ask the host's administrator.";
    const RESTART: &str = "Stop all jobs. Then stop the fabric manager, reset the GPUs, and start \
                           the fabric manager again:";

    let product = case.gpus().find_map(|gpu| case.topology.product(gpu));
    let save_state_first = |finding: Finding| {
        finding
            .advise(Remedy::First, "Save the fabric's state now, because a reset erases it:")
            .run("nvidia-smi -q | grep -A 12 Fabric")
    };
    if case.gpus().any(|gpu| case.topology.bypasses_pcie(gpu)) {
        return save_state_first(finding.advise(Remedy::Lasting, RACK));
    }
    let mut lasting = vec![INSTALL];
    if product.is_some_and(|product| product.name.starts_with('B')) {
        lasting.push(MODULES);
    }
    if case.topology.is_virtual() {
        lasting.push(GUEST);
    }
    let finding =
        finding.advise(Remedy::Lasting, lasting.join(" ")).advise(Remedy::Now, RESTART).run(
            "sudo systemctl stop nvidia-fabricmanager; sudo nvidia-smi -r; sudo systemctl start \
             nvidia-fabricmanager",
        );
    save_state_first(finding)
}
