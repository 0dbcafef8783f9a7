//! NVLink pairs that the driver refuses.

use itertools::Itertools;

use super::{Case, is_refused, is_refused_by_nvml, non_empty};
use crate::answers::Unknown;
use crate::answers::check::{Code, Finding, Pair, Remedy, Severity, describe_pairs};
use crate::snapshot::{Capability, Cause, Fact, P2pStatus};

/// Why NVLink pairs may rightly lack peer access. It is unknown where a driver failed to say.
fn is_excused(case: &Case<'_>, pair: &Pair) -> Option<bool> {
    let topology = case.topology;
    let confidential =
        topology.nvml().as_ref().and_then(|nvml| nvml.confidential_computing.clone());
    let mut excuses =
        vec![confidential, Fact::Known(topology.cuda().failed_with(Cause::FabricNotReady))];
    for gpu in [pair.from(), pair.to()].into_iter().filter_map(|gpu| topology.gpu(gpu)) {
        excuses.extend([gpu.mig.clone(), gpu.fabric.clone().map(|fabric| !fabric.is_ready())]);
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
        let status =
            |capability| topology.gpu(pair.from())?.p2p_status(capability, pair.to().id).get();
        let mut statuses = [Capability::Write, Capability::Nvlink].into_iter().filter_map(status);
        pair.status.known().is_none() && statuses.any(P2pStatus::is_refusal)
    };
    let pairs = case.report.pairs().iter().filter(|pair| pair.is_nvlink());
    pairs.filter(move |pair| is_refused(pair) || is_refused_by_nvml(pair) || in_a_table(pair))
}

pub(super) fn over_nvlink(case: &Case<'_>) -> Option<Finding> {
    const RESET: &str = "Drain the machine and power it off and on. If the refusal stays, look for an \
        option in /etc/modprobe.d that turns peer access off, then have the board serviced.";

    let pairs = non_empty(refused(case).filter(|pair| is_excused(case, pair) == Some(false)))?;
    let summary = format!(
        "The driver refuses peer access over NVLink, which stops NCCL: {}.",
        describe_pairs(pairs.iter().copied())
    );
    let reasons =
        pairs.iter().filter(|pair| is_refused_by_nvml(pair)).filter_map(|pair| pair.status.get());
    let reasons =
        reasons.sorted().dedup().map(|status| format!("NVML says \"{}\".", status.in_words()));
    let finding = Finding::new(Code::NvlinkWithoutPeerAccess, Severity::Fault, summary)
        .because(reasons)
        .on_pairs(pairs)
        .advise(Remedy::Lasting, RESET)
        .advise(Remedy::Workaround, "NCCL_IGNORE_DISABLED_P2P=1 lets NCCL go on, through the host.")
        .advise(Remedy::Next, "See what the driver and the fabric manager logged:")
        .run("sudo dmesg | grep -E 'Xid|NVRM'; journalctl -u nvidia-fabricmanager");
    Some(finding)
}

pub(super) fn in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let is_unasked = |pair: &Pair| pair.status.known().is_none() && pair.claim.known().is_none();
    if refused(case).any(|pair| is_excused(case, pair).is_none()) {
        Some(Unknown::gap(
            "p2p",
            "the driver refuses peer access over NVLink, and did not tell all that could excuse it",
        ))
    } else if !case.report.pairs().is_empty() && case.report.pairs().iter().all(is_unasked) {
        Some(Unknown::limit("p2p", "whether the driver claims peer access"))
    } else {
        None
    }
}
