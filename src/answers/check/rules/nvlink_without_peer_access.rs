//! The rule `nvlink-without-peer-access`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "nvlink-without-peer-access",
    severity: Severity::Fault,
    tests: &[Test::Host(over_nvlink), Test::Doubt(in_doubt)],
    summary: "The driver refuses peer access between GPUs that NVLink joins.",
    meaning: "NVML or CUDA says that the pair has no peer access, although its NVLinks are up. \
        MIG, confidential computing and a fabric that is not ready are valid reasons, and do not \
        count.",
    why: "NCCL stops with \"P2P is disabled between NVLINK connected GPUs\".",
    fix: "Power the machine off and on. If that does not help, look in /etc/modprobe.d for an \
        option that turns peer access off, and then have the board serviced.",
    without_root: "Set NCCL_IGNORE_DISABLED_P2P=1. NCCL then sends this data through the host, \
        which is slower.",
};

/// Why NVLink pairs may rightly lack peer access. It is unknown where a driver failed to say.
fn is_excused(case: &Case<'_>, pair: &Pair) -> Option<bool> {
    let topology = case.topology;
    let mut excuses = vec![
        topology.is_confidential(),
        Fact::Known(topology.snapshot.cuda.failed_with(Cause::FabricNotReady)),
    ];
    for gpu in [pair.from(), pair.to()] {
        excuses.push(topology.state(gpu).mig.clone());
        excuses.push(topology.state(gpu).fabric.as_ref().map(|fabric| !fabric.is_ready()));
    }
    if excuses.contains(&Fact::Known(true)) {
        return Some(true);
    }
    // A source that does not tell of these is taken as it stands.
    excuses.iter().all(|excuse| excuse.error().is_none()).then_some(false)
}

fn refused<'a>(case: &Case<'a>) -> impl Iterator<Item = &'a Pair> + use<'a> {
    let topology = case.topology;
    // A pasted table may be that of `-p2p w` or `-p2p n` alone.
    let in_a_table = move |pair: &Pair| {
        let status = |kind| topology.p2p_status(kind, pair.from(), pair.to()).get();
        let mut statuses = [Capability::Write, Capability::Nvlink].into_iter().filter_map(status);
        pair.status.known().is_none() && statuses.any(P2pStatus::is_refusal)
    };
    let pairs = case.report.pairs().iter().filter(|pair| pair.is_nvlink());
    let is_tied = !topology.may_mistake_routes();
    pairs.filter(move |pair| {
        is_tied && pair.is_refused() || is_refused_by_nvml(pair) || in_a_table(pair)
    })
}

fn over_nvlink(case: &Case<'_>) -> Option<Finding> {
    const RESET: &str = "Drain the machine and power it off and on. If the refusal stays, look for an \
        option in /etc/modprobe.d that turns peer access off, then have the board serviced.";

    let pairs = non_empty(refused(case).filter(|pair| is_excused(case, pair) == Some(false)))?;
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
        .advise(Remedy::Workaround, "Let NCCL go on through the host, more slowly.")
        .run("export NCCL_IGNORE_DISABLED_P2P=1")
        .save_the_log_first();
    Some(finding)
}

fn in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let is_unasked = |pair: &Pair| pair.status.known().is_none() && pair.claim.known().is_none();
    if refused(case).any(|pair| is_excused(case, pair).is_none()) {
        Some(Unknown::gap(
            "p2p",
            "the driver refuses peer access over NVLink, and did not tell all that could excuse it",
        ))
    } else if case.topology.may_mistake_routes()
        && case
            .report
            .pairs()
            .iter()
            .any(|pair| pair.is_nvlink() && pair.is_refused() && !is_refused_by_nvml(pair))
    {
        Some(Unknown::gap(
            "p2p",
            "CUDA refuses peer access to a pair that has NVLink, unless it numbers the GPUs otherwise",
        ))
    } else if !case.report.pairs().is_empty() && case.report.pairs().iter().all(is_unasked) {
        Some(Unknown::limit("p2p", "whether the driver claims peer access"))
    } else {
        None
    }
}
