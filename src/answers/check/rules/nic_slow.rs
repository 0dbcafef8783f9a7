//! The rule `nic-slow`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "nic-slow",
    severity: Severity::Warning,
    tests: &[Test::Host(slow)],
    summary: "An RDMA port runs at a lower rate than other NICs of the same model.",
    meaning: "The fastest NIC near a GPU has negotiated a lower rate than NICs of the same model \
              near other GPUs, such as 200 Gb/s instead of 400 Gb/s. topo does not report a \
              slower NIC, such as one for storage, if the GPU also has a fast one.",
    why: "A collective operation between nodes runs at the rate of its slowest NIC.",
    fix: "Reseat or replace the cable and its transceivers, and check the rate that is configured \
          on the switch port. If the lower rate is intended, pass `--allow nic-slow:NAME`.",
    without_root: "Use the machine only for single-node jobs, and tell the administrator.",
};

fn slow(case: &Case<'_>) -> Option<Finding> {
    let topology = case.topology;
    let rate = |nic: &Device| topology.port(nic).get().filter(|port| port.active)?.gigabits;
    let best_near = |gpu: &Device| {
        nearest_nics(case, gpu)
            .into_iter()
            .filter(|nic| rate(nic).is_some())
            .max_set_by_key(|nic| rate(nic))
    };
    let serving =
        topology.gpus().iter().flat_map(best_near).unique_by(|nic| nic.number).collect_vec();
    let shortfall = |nic: &'_ Device| {
        let same_model =
            serving.iter().filter(|other| topology.of_same_model(nic.id).contains(&other.id));
        let (own, usual) = (rate(nic)?, same_model.filter_map(|other| rate(other)).max()?);
        (own < usual).then(|| {
            format!(
                "{} runs at {own} Gb/s, but another NIC of the same model runs at {usual} Gb/s.",
                nic.title()
            )
        })
    };
    let candidates = case.gpus().flat_map(best_near).unique_by(|nic| nic.number);
    let (nics, evidence): (Vec<&Device>, Vec<String>) =
        non_empty(candidates.filter_map(|nic| Some((nic, shortfall(nic)?))))?.into_iter().unzip();
    let summary = format!(
        "The port of {} is slower than other NICs of the same model, which slows down multi-node \
         jobs.",
        names(&nics)
    );
    let finding = Finding::new(Code::NicSlow, summary)
        .on(nics)
        .because(abridged(evidence))
        .advise(
            Remedy::Lasting,
            "Reseat or replace the cable and its transceivers, and check the rate that is \
             configured on the switch port.",
        )
        .advise(Remedy::Next, "Check the rate of each port:")
        .run("ibstat");
    Some(finding)
}
