//! Where the drivers contradict each other or the labels, or refuse a pair that has NVLink.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{Case, is_refused, is_refused_by_nvml, non_empty};
use crate::answers::Unknown;
use crate::answers::check::{Code, Finding, Pair, Remedy, Severity, describe_pairs};
use crate::snapshot::{Capability, Cause, Fact, P2pStatus};
use crate::topology::{Device, Label};

const ONE_VERSION: &str = "Make sure that libcuda, NVML and the kernel module are of one version; a \
    container can bring its own libcuda.";
const BY_UUID: &str = "Name GPUs by UUID in CUDA_VISIBLE_DEVICES, as `topo pick` does, or set \
    CUDA_DEVICE_ORDER=PCI_BUS_ID.";

pub(super) fn disagreement(case: &Case<'_>) -> Option<Finding> {
    let pairs = || {
        case.report.pairs().iter().filter(|pair| {
            !case.topology.is_in_mig(pair.from()) && !case.topology.is_in_mig(pair.to())
        })
    };
    let nvml = |pair: &Pair| {
        pair.status.get().filter(|&s| s != P2pStatus::Unknown).map(|s| s == P2pStatus::Ok)
    };
    let is_tied = !case.topology.may_mistake_routes();
    let cuda = |pair: &Pair| pair.claim.get().filter(|_| is_tied).map(|claim| claim.access);
    let answer = |pair: &Pair| cuda(pair).or(nvml(pair));
    let refused = pairs().filter(|pair| answer(pair) == Some(false));
    let refused: BTreeSet<(usize, usize)> =
        refused.map(|pair| (pair.from().number, pair.to().number)).collect();

    let mut kinds: BTreeMap<&str, Vec<&Pair>> = BTreeMap::new();
    for pair in pairs() {
        let kind = match (nvml(pair), cuda(pair)) {
            _ if is_between_models(pair) => continue,
            (Some(true), Some(false)) => "NVML claims access and CUDA does not",
            (Some(false), Some(true)) => "CUDA claims access and NVML does not",
            _ if answer(pair) == Some(true)
                && refused.contains(&(pair.to().number, pair.from().number)) =>
            {
                "Access is claimed in this direction only"
            }
            _ => continue,
        };
        kinds.entry(kind).or_default().push(pair);
    }
    let evidence = non_empty(
        kinds
            .iter()
            .map(|(kind, pairs)| format!("{kind}: {}.", describe_pairs(pairs.iter().copied()))),
    )?;
    let pairs: Vec<&Pair> = kinds.into_values().flatten().collect();
    let summary = format!(
        "The driver contradicts itself about peer access: {}.",
        describe_pairs(pairs.iter().copied())
    );
    let finding = Finding::new(Code::DriversDisagree, Severity::Warning, summary)
        .on_pairs(pairs)
        .because(evidence)
        .advise(Remedy::Lasting, ONE_VERSION);
    Some(finding.or_avoid_peer_access())
}

/// CUDA declines between two models, whatever NVML says of the way between them.
fn is_between_models(pair: &Pair) -> bool {
    pair.from().description() != pair.to().description()
        && pair.status.get() == Some(P2pStatus::Ok)
        && is_refused(pair)
}

pub(super) fn between_models(case: &Case<'_>) -> Option<Finding> {
    let pairs = non_empty(case.report.pairs().iter().filter(|pair| is_between_models(pair)))?;
    let summary = format!(
        "CUDA declines peer access between different models, though NVML claims it: {}.",
        describe_pairs(pairs.iter().copied())
    );
    Some(Finding::new(Code::DriversDisagree, Severity::Note, summary).on_pairs(pairs))
}

/// Driver 545 claims peer access between GeForce cards that have none (llama.cpp#3772).
pub(super) fn false_claim(case: &Case<'_>) -> Option<Finding> {
    let version = case.topology.driver_version().filter(|version| version.starts_with("545."))?;
    let may_be_geforce = |gpu: &Device| gpu.description().is_none_or(|it| it.contains("GeForce"));
    let pairs = case.report.pairs().iter();
    let pairs = non_empty(
        pairs.filter(|pair| pair.is_claimed() && !pair.is_nvlink() && may_be_geforce(pair.from())),
    )?;
    if !pairs.iter().any(|pair| pair.verdict().is_fault()) {
        return None;
    }
    let summary =
        format!("Driver {version} is known to claim peer access on GeForce cards that have none.");
    let finding = Finding::new(Code::FalsePeerClaim, Severity::Warning, summary)
        .on_pairs(pairs)
        .advise(Remedy::Lasting, "Install a driver of another branch than 545, and reboot.");
    Some(finding.or_avoid_peer_access())
}

pub(super) fn rank(case: &Case<'_>) -> Option<Finding> {
    let ranked =
        || case.report.pairs().iter().filter_map(|pair| Some((pair, pair.label()?, pair.rank()?)));
    let kinds: BTreeSet<(u32, Label)> = ranked().map(|(_, label, rank)| (rank, label)).collect();
    let mut lines: BTreeMap<String, Vec<&Pair>> = BTreeMap::new();
    for (pair, label, rank) in ranked() {
        if let Some((better, other)) =
            kinds.iter().find(|(better, other)| *better < rank && other.nvlinks() < label.nvlinks())
        {
            lines
                .entry(format!("{label} has rank {rank}, behind {other} with rank {better}"))
                .or_default()
                .push(pair);
        }
    }
    let evidence = non_empty(
        lines
            .iter()
            .map(|(line, pairs)| format!("{line}: {}.", describe_pairs(pairs.iter().copied()))),
    )?;
    let finding = Finding::new(
        Code::RankContradictsLabel,
        if case.topology.may_mistake_routes() { Severity::Note } else { Severity::Warning },
        "CUDA ranks a pair with more NVLinks behind one with fewer.",
    )
    .on_pairs(lines.into_values().flatten())
    .because(evidence)
    .advise(Remedy::Next, "Measure which of the two is right:")
    .run("topo check --bandwidth");
    Some(finding)
}

pub(super) fn order(case: &Case<'_>) -> Option<Finding> {
    let seen =
        case.report.controls.iter().filter_map(|control| Some((&*control.gpu, control.ordinal?)));
    let moved = non_empty(seen.filter(|&(gpu, ordinal)| gpu.number != ordinal as usize))?;
    let summary = "CUDA numbers the GPUs differently from nvidia-smi and this report.";
    let finding = Finding::new(Code::OrderDiffers, Severity::Note, summary);
    Some(finding.on(moved.iter().map(|&(gpu, _)| gpu)).advise(Remedy::Workaround, BY_UUID))
}

/// Why NVLink pairs may rightly lack peer access. It is unknown where a driver failed to say.
fn is_excused(case: &Case<'_>, pair: &Pair) -> Option<bool> {
    let topology = case.topology;
    let mut excuses = vec![
        topology.is_confidential(),
        Fact::Known(topology.cuda().failed_with(Cause::FabricNotReady)),
    ];
    for gpu in [pair.from(), pair.to()] {
        excuses.push(topology.mig(gpu).clone());
        excuses.push(topology.fabric(gpu).as_ref().map(|fabric| !fabric.is_ready()));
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
        is_tied && is_refused(pair) || is_refused_by_nvml(pair) || in_a_table(pair)
    })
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
        .on_failing(pairs)
        .advise(Remedy::Lasting, RESET)
        .advise(Remedy::Workaround, "Let NCCL go on through the host, more slowly.")
        .set("NCCL_IGNORE_DISABLED_P2P=1", false)
        .save_the_log_first();
    Some(finding)
}

pub(super) fn in_doubt(case: &Case<'_>) -> Option<Unknown> {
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
            .any(|pair| pair.is_nvlink() && is_refused(pair) && !is_refused_by_nvml(pair))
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
