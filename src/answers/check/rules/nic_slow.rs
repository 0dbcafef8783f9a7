//! The rule `nic-slow`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "nic-slow",
    severity: Severity::Warning,
    tests: &[Test::Host(slow)],
    summary: "An RDMA port runs at a lower rate than its equals.",
    meaning: "The best NIC near a GPU has negotiated a lower rate than NICs of the same model near \
        other GPUs, such as 200 Gb/s in place of 400. A slower NIC for storage, beside a fast one, \
        does not count.",
    why: "A collective between machines runs at the rate of its slowest NIC.",
    fix: "Reseat or replace the cable and its transceivers, and check the rate that the switch's \
        port is set to. If the rate is intended, pass `--allow nic-slow:NAME`.",
    without_root: "Use the machine for jobs of one node, and tell the operator.",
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
        let equals =
            serving.iter().filter(|other| topology.of_same_model(nic.id).contains(&other.id));
        let (own, usual) = (rate(nic)?, equals.filter_map(|other| rate(other)).max()?);
        (own < usual)
            .then(|| format!("{} runs at {own} Gb/s, and its equals at {usual} Gb/s.", nic.title()))
    };
    let candidates = case.gpus().flat_map(best_near).unique_by(|nic| nic.number);
    let (nics, evidence): (Vec<&Device>, Vec<String>) =
        non_empty(candidates.filter_map(|nic| Some((nic, shortfall(nic)?))))?.into_iter().unzip();
    let summary = format!(
        "The port of {} is slower than its equals, which slows down jobs that span machines.",
        names(&nics)
    );
    let finding = Finding::new(Code::NicSlow, summary)
        .on(nics)
        .because(abridged(evidence))
        .advise(Remedy::Lasting, "Reseat or replace the cable and its transceivers, and check the rate of the switch's port.")
        .advise(Remedy::Next, "See each port's rate:")
        .run("ibstat");
    Some(finding)
}
