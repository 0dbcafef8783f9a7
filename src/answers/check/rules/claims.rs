//! Where the drivers contradict each other, or the labels.

use std::collections::{BTreeMap, BTreeSet};

use super::{Case, non_empty};
use crate::answers::check::{Code, Finding, Pair, Remedy, Severity, describe_pairs};
use crate::snapshot::P2pStatus;
use crate::topology::Label;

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
    let cuda = |pair: &Pair| pair.claim.get().map(|claim| claim.access);
    let answer = |pair: &Pair| cuda(pair).or(nvml(pair));
    let refused = pairs().filter(|pair| answer(pair) == Some(false));
    let refused: BTreeSet<(usize, usize)> =
        refused.map(|pair| (pair.from().number, pair.to().number)).collect();

    let mut kinds: BTreeMap<&str, Vec<&Pair>> = BTreeMap::new();
    for pair in pairs() {
        let kind = match (nvml(pair), cuda(pair)) {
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
        Severity::Warning,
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
