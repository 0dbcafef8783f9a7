//! The rule `nic-down`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "nic-down",
    severity: Severity::Warning,
    tests: &[Test::Host(down)],
    summary: "The RDMA NICs nearest to a GPU have no port up.",
    meaning: "All ports of the RDMA NICs (InfiniBand or RoCE) nearest to this GPU are down. Other \
              GPUs have a nearby port that is up, so this GPU should probably have one too. If no \
              GPU has one, this is only a note. topo does not report the unused second port of a \
              card.",
    why: "The GPU must use a more distant NIC, which slows down every multi-node job.",
    fix: "Check the cable, the port on the network switch, and the subnet manager. If the NIC is \
          unused on purpose, pass `--allow nic-down:NAME`.",
    without_root: "Use the machine only for single-node jobs, and tell the administrator.",
};

fn down(case: &Case<'_>) -> Option<Finding> {
    const CABLE: &str = "Check the cable, the port on the network switch, and the subnet manager. \
                         If the NIC is unused on purpose, pass `--allow nic-down:NAME`.";

    let topology = case.topology;
    let all_down =
        |nics: &[&Device]| !nics.is_empty() && nics.iter().all(|nic| topology.is_down(nic));
    let gpus = case.gpus().filter(|gpu| !topology.is_for_a_guest(gpu.id));
    let cut_off = gpus.map(|gpu| (gpu, nearest_nics(case, gpu))).filter(|(_, nics)| all_down(nics));
    let cut_off = non_empty(cut_off)?;
    let nics = cut_off.iter().flat_map(|(_, nics)| nics).copied().collect_vec();
    if topology.gpus().iter().all(|gpu| all_down(&nearest_nics(case, gpu))) {
        let summary = "No RDMA port near a GPU is up. That matters only for multi-node jobs. Use \
                       `--expect ports=N` to make it a fault.";
        return Some(Finding::new(Code::NicDown, summary).with_severity(Severity::Note).on(nics));
    }
    let gpus = cut_off.iter().map(|&(gpu, _)| gpu).collect_vec();
    let summary = format!(
        "No RDMA port is up near {}, although other GPUs have one. Multi-node jobs are therefore \
         slower.",
        names(&gpus)
    );
    let line = |(gpu, nics): &(&Device, Vec<&Device>)| {
        format!("These NICs near {gpu} are down: {}.", names(nics))
    };
    let finding = Finding::new(Code::NicDown, summary)
        .on(nics)
        .because(abridged(cut_off.iter().map(line)))
        .advise(Remedy::Lasting, CABLE)
        .advise(Remedy::Next, "Check the state of each port:")
        .run("rdma link");
    Some(finding)
}
