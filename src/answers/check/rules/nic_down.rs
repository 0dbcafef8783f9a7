//! The rule `nic-down`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "nic-down",
    severity: Severity::Warning,
    tests: &[Test::Host(down)],
    summary: "The RDMA NICs nearest to a GPU have no port up.",
    meaning: "Other GPUs have a port up beside them, so this one probably should too. If no GPU \
        has one, this is only a note. A card's unused second port does not count.",
    why: "The GPU must use a more distant NIC, which slows down every job that spans machines.",
    fix: "Check the cable, the port on the switch and the subnet manager. If the NIC is meant to \
        be unused, pass `--allow nic-down:NAME`.",
    without_root: "Use the machine for jobs of one node, and tell the operator.",
};

fn down(case: &Case<'_>) -> Option<Finding> {
    const CABLE: &str = "Check the cable, the switch's port and the subnet manager. If the NIC is \
        meant to be unused, pass `--allow nic-down:NAME`.";

    let topology = case.topology;
    let all_down =
        |nics: &[&Device]| !nics.is_empty() && nics.iter().all(|nic| topology.is_down(nic));
    let gpus = case.gpus().filter(|gpu| !topology.is_for_a_guest(gpu.id));
    let cut_off = gpus.map(|gpu| (gpu, nearest_nics(case, gpu))).filter(|(_, nics)| all_down(nics));
    let cut_off = non_empty(cut_off)?;
    let nics = cut_off.iter().flat_map(|(_, nics)| nics).copied().collect_vec();
    if topology.gpus().iter().all(|gpu| all_down(&nearest_nics(case, gpu))) {
        let summary = "No RDMA port near a GPU is up. That matters only to a job that spans \
            machines; `--expect ports=N` makes it a fault.";
        return Some(Finding::new(Code::NicDown, summary).with_severity(Severity::Note).on(nics));
    }
    let gpus = cut_off.iter().map(|&(gpu, _)| gpu).collect_vec();
    let summary = format!(
        "No RDMA port is up near {}, while other GPUs have one, so jobs that span machines are slower.",
        names(&gpus)
    );
    let line = |(gpu, nics): &(&Device, Vec<&Device>)| format!("Down near {gpu}: {}.", names(nics));
    let finding = Finding::new(Code::NicDown, summary)
        .on(nics)
        .because(abridged(cut_off.iter().map(line)))
        .advise(Remedy::Lasting, CABLE)
        .advise(Remedy::Next, "See each port's state:")
        .run("rdma link");
    Some(finding)
}
