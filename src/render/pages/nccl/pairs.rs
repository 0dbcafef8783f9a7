//! How NCCL will connect each pair of GPUs.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::path_types;
use crate::answers::nccl::{Connection, Job, PathType, PathTypes, Prediction, Reason, Transport};
use crate::render::pages::page::briefly;
use crate::render::pages::{Page, Span, Tone};
use crate::snapshot::{FunctionId, Variable};
use crate::util::words;

/// Adds the first paragraph: the summary, after a warning if NCCL would use pairs that failed.
pub(super) fn verdict(page: &mut Page, prediction: &Prediction<'_>, found: bool) {
    let summary = prediction.job.totals().summary();
    let exposed = &prediction.advice.exposed;
    if exposed.is_empty() {
        page.text(if found { Tone::Caution } else { Tone::Strong }.of(summary));
        return;
    }
    let is_sure = exposed.iter().all(|pair| pair.transport == Transport::Peer);
    let lead = format!(
        "NCCL {} use {} that failed the check, so a job can hang or get wrong data.",
        if is_sure { "will" } else { "may" },
        words::count(exposed.len(), "ordered GPU pair"),
    );
    page.text(Tone::Bad.of(lead)).gap().text(summary);
}

/// Pairs that are equal in all these fields share one row of the list.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    path: Option<PathTypes>,
    transport: Transport,
    reason: Reason,
    may_use_network: bool,
    is_exposed: bool,
}

/// A matrix, unless all its cells would be the same, and the reason for each kind of cell.
pub(super) fn tables(page: &mut Page, prediction: &Prediction<'_>) {
    let job = &prediction.job;
    let exposed: BTreeSet<(FunctionId, FunctionId)> =
        prediction.advice.exposed.iter().map(Connection::ids).collect();
    let kind = |pair: &Connection<'_>| -> Kind {
        let Connection { path, transport, reason, may_use_network, .. } = *pair;
        Kind { path, transport, reason, may_use_network, is_exposed: exposed.contains(&pair.ids()) }
    };
    let mut kinds: BTreeMap<Kind, usize> = BTreeMap::new();
    for pair in &job.pairs {
        *kinds.entry(kind(pair)).or_default() += 1;
    }
    if kinds.len() > 1 {
        let names = job.gpus.iter().map(ToString::to_string);
        let heading = [String::new()].into_iter().chain(names).collect_vec();
        let rows = job.pairs.chunks(job.gpus.len() - 1).enumerate().map(|(index, pairs)| {
            let mut row = pairs.iter().map(|pair| cell(&kind(pair))).collect_vec();
            row.insert(index, Tone::Faint.of("X"));
            row.insert(0, Tone::Strong.of(pairs[0].from));
            row
        });
        page.gap().grid(&heading, rows);
    }
    if !kinds.is_empty() {
        let row = |(kind, count): (&Kind, &usize)| -> Vec<Span> {
            vec![cell(kind), count.to_string().into(), why(job, kind).into()]
        };
        page.gap().list(&["NCCL path", "Pairs", "What NCCL uses, and why"], kinds.iter().map(row));
        path_types::add_legend(page, kinds.keys().filter_map(|kind| kind.path));
    }
}

fn cell(kind: &Kind) -> Span {
    let path = kind.path.map_or("?".into(), |types| briefly(types.iter()));
    let (word, tone) = match kind.transport {
        _ if kind.is_exposed => ("FAILS", Tone::Bad),
        Transport::Peer => ("peer", Tone::Good),
        Transport::Host => ("host", Tone::Plain),
        Transport::Network => ("net", Tone::Near),
        Transport::Stops => ("STOPS", Tone::Bad),
        Transport::Unknown => ("?", Tone::Faint),
    };
    let or_network = if kind.may_use_network && !kind.is_exposed { "|net" } else { "" };
    tone.of(format!("{path} {word}{or_network}"))
}

fn why(job: &Job<'_>, kind: &Kind) -> String {
    let mut text = format!("{}: {}", kind.transport.in_words(), reason(job, kind.reason));
    if kind.transport == Transport::Peer && kind.path == Some(PathType::Nvb.into()) {
        text += "; the data passes through a third GPU";
    }
    if kind.may_use_network {
        text += "; NCCL may use the network instead, if it rates the paths to both GPUs' NICs as \
            better than the direct path";
    }
    if kind.is_exposed {
        text += "; these pairs failed the check";
    }
    text
}

/// A clause that says why NCCL chooses a transport.
pub(super) fn reason(job: &Job<'_>, reason: Reason) -> String {
    let level = job.level();
    let limit = match level.set_by {
        Some(variable) => super::settings::assignment(job, variable),
        None => format!("NCCL's default level, {}", level.types.farthest),
    };
    match reason {
        Reason::BeyondLevel if level.set_by == Some(Variable::P2pDisable) => limit,
        Reason::WithinLevel if level.types.certain().is_none() => {
            "allowed by NCCL's default level".into()
        }
        Reason::WithinLevel => format!("allowed by {limit}"),
        Reason::BeyondLevel => format!("too far for peer access under {limit}"),
        Reason::TakenForPhb => {
            format!(
                "allowed by {limit}, because NCCL counts a route over NVLink into the other NUMA \
                 node as PHB"
            )
        }
        Reason::NvmlRefuses(status) => format!("NVML denies peer access ({})", status),
        Reason::CudaRefuses => "CUDA denies peer access".into(),
        Reason::OtherIsland => {
            "NCCL treats the two GPUs as if they were on different machines".into()
        }
        Reason::HostMemoryDisabled => {
            format!(
                "no peer access, and {}",
                super::settings::assignment(job, Variable::ShmDisable)
            )
        }
        Reason::PathUnknown => "the input does not show enough of the path".into(),
        Reason::VendorUnknown => "peer access if the CPU is AMD's, otherwise host memory".into(),
    }
}
