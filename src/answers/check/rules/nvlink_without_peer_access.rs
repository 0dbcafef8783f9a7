//! The rule `nvlink-without-peer-access`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "nvlink-without-peer-access",
    severity: Severity::Fault,
    tests: &[Test::Host(over_nvlink), Test::Doubt(in_doubt)],
    summary: "The driver refuses peer access between GPUs that are connected by NVLink.",
    meaning: "NVML or CUDA says that the two GPUs cannot access each other's memory, although \
              their NVLinks are up. topo does not report this if there is a valid reason: MIG, \
              confidential computing, or an NVSwitch fabric that is not ready.",
    why: "NCCL stops with \"P2P is disabled between NVLINK connected GPUs\".",
    fix: "Power the machine off and on. If that does not help, look in /etc/modprobe.d for a \
          driver option that turns peer access off. If there is none, have the board repaired.",
    without_root: "Set NCCL_IGNORE_DISABLED_P2P=1. NCCL then sends this data through host memory, \
                   which is slower.",
};

/// Whether an NVLink pair has a valid reason to lack peer access. `None` if a query for one of the
/// reasons failed.
fn has_valid_reason(case: &Case<'_>, pair: &Pair) -> Option<bool> {
    let topology = case.topology;
    let mut reasons = vec![
        topology.is_confidential(),
        Fact::Known(topology.snapshot.cuda.failed_with(Cause::FabricNotReady)),
    ];
    for gpu in [pair.from(), pair.to()] {
        reasons.push(topology.state(gpu).mig.clone());
        reasons.push(topology.state(gpu).fabric.as_ref().map(|fabric| !fabric.is_ready()));
    }
    if reasons.contains(&Fact::Known(true)) {
        return Some(true);
    }
    // A reason that the source does not mention is assumed not to apply.
    reasons.iter().all(|reason| reason.error().is_none()).then_some(false)
}

fn refused<'a>(case: &Case<'a>) -> impl Iterator<Item = &'a Pair> + use<'a> {
    let topology = case.topology;
    // A pasted text may have only the table of `-p2p w` or `-p2p n`, without the one for reads.
    let in_a_table = move |pair: &Pair| {
        let status = |kind| topology.p2p_status(kind, pair.from(), pair.to()).get();
        let mut statuses = [Capability::Write, Capability::Nvlink].into_iter().filter_map(status);
        pair.status.known().is_none() && statuses.any(P2pStatus::is_refusal)
    };
    let pairs = case.report.pairs().iter().filter(|pair| pair.is_nvlink());
    let routes_are_certain = !topology.routes_are_uncertain();
    pairs.filter(move |pair| {
        routes_are_certain && pair.is_refused() || is_refused_by_nvml(pair) || in_a_table(pair)
    })
}

fn over_nvlink(case: &Case<'_>) -> Option<Finding> {
    const RESET: &str = "Drain the machine and power it off and on. If the driver still refuses, \
                         look in /etc/modprobe.d for an option that turns peer access off. If \
                         there is none, have the board repaired.";

    let pairs =
        non_empty(refused(case).filter(|pair| has_valid_reason(case, pair) == Some(false)))?;
    let summary = format!(
        "The driver refuses peer access over NVLink, which stops NCCL: {}.",
        describe_pairs(pairs.iter().copied())
    );
    let reasons =
        pairs.iter().filter(|pair| is_refused_by_nvml(pair)).filter_map(|pair| pair.status.get());
    let reasons = reasons.sorted().dedup().map(|status| format!("NVML says \"{}\".", status));
    let finding = Finding::new(Code::NvlinkWithoutPeerAccess, summary)
        .because(reasons)
        .on_failing(pairs)
        .advise(Remedy::Lasting, RESET)
        .advise(
            Remedy::Workaround,
            "Let NCCL send the data through host memory instead, which is slower.",
        )
        .run("export NCCL_IGNORE_DISABLED_P2P=1")
        .save_the_log_first();
    Some(finding)
}

fn in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let is_unasked = |pair: &Pair| pair.status.known().is_none() && pair.claim.known().is_none();
    if refused(case).any(|pair| has_valid_reason(case, pair).is_none()) {
        Some(Unknown::gap(
            "p2p",
            "the driver refuses peer access over NVLink, and topo could not read whether there is \
             a valid reason (MIG, confidential computing, or a fabric that is not ready)",
        ))
    } else if case.topology.routes_are_uncertain()
        && case
            .report
            .pairs()
            .iter()
            .any(|pair| pair.is_nvlink() && pair.is_refused() && !is_refused_by_nvml(pair))
    {
        Some(Unknown::gap(
            "p2p",
            "CUDA seems to refuse peer access for a pair that has NVLink, but it may number the \
             GPUs differently from nvidia-smi",
        ))
    } else if !case.report.pairs().is_empty() && case.report.pairs().iter().all(is_unasked) {
        Some(Unknown::limit("p2p", "whether the driver claims peer access"))
    } else {
        None
    }
}
