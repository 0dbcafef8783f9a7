//! The ways in which jobs reach a peer's memory: whom a failure affects, and which are lacking.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::Case;
use crate::answers::check::symptom::how;
use crate::answers::check::{Code, Finding, Pair, Severity, Verdict, describe_pairs};
use crate::snapshot::Mechanism;
use crate::util::words;

fn users(mechanism: Mechanism) -> &'static str {
    match mechanism {
        Mechanism::InProcess | Mechanism::ThroughHost => {
            "programs that drive several GPUs themselves, such as PyTorch's copies between devices"
        }
        Mechanism::Ipc => "vLLM's own all-reduce, and NCCL with NCCL_CUMEM_ENABLE=0",
        Mechanism::Export => "NCCL with cuMem, the default of its recent releases",
    }
}

/// Which mechanisms fail for these pairs and which work, and whom that affects. It says nothing of
/// a pair that was not tried across processes.
pub(super) fn whom_it_affects(pairs: &[&Pair]) -> Vec<String> {
    let mut groups: BTreeMap<(Vec<Mechanism>, Vec<Mechanism>), Vec<&Pair>> = BTreeMap::new();
    for &pair in pairs {
        let working = pair.results.trials().filter(|(_, trial)| Verdict::of(trial) == Verdict::Ok);
        let working: Vec<Mechanism> = working.map(|(mechanism, _)| mechanism).collect();
        let failed = pair.results.failed_mechanisms();
        if failed.len() + working.len() > 1 && pair.results.imported().next().is_none() {
            groups.entry((failed, working)).or_default().push(pair);
        }
    }
    let mut lines = Vec::new();
    for ((failed, working), own) in groups {
        let it = if own.len() < pairs.len() {
            format!("{}, it", describe_pairs(own))
        } else {
            "it".into()
        };
        let ways = |mechanisms: &[Mechanism]| words::list(mechanisms.iter().copied().map(how));
        let line = if failed == Mechanism::DIRECT {
            format!("{it} fails within one process and across processes, so any job can meet it.")
        } else {
            let but = if working.is_empty() {
                String::new()
            } else {
                format!(", but works {}", ways(&working))
            };
            let users = failed.iter().copied().map(users).join("; and ");
            format!("{it} fails {}{but}. That affects {users}.", ways(&failed))
        };
        lines.push(words::capitalised(&line));
    }
    lines
}

pub(super) fn unavailable(case: &Case<'_>) -> Option<Finding> {
    let mut lacking: BTreeMap<Mechanism, (&str, Vec<&Pair>)> = BTreeMap::new();
    for pair in case.report.pairs() {
        for (mechanism, trial) in pair.results.trials().filter(|(_, trial)| trial.is_unavailable())
        {
            let detail = trial.skipped.as_ref().map_or("", |skip| &skip.detail);
            lacking.entry(mechanism).or_insert((detail, Vec::new())).1.push(pair);
        }
    }
    if lacking.is_empty() {
        return None;
    }
    let summary = format!(
        "Memory could not be shared between processes {} here, so that was not tested. It is no fault of the GPUs.",
        lacking.keys().copied().map(how).join(" or ")
    );
    let evidence = lacking.iter().map(|(&mechanism, (detail, pairs))| {
        let pairs = describe_pairs(pairs.iter().copied());
        let line =
            format!("{}, {pairs}: {detail}. It serves {}.", how(mechanism), users(mechanism));
        words::capitalised(&line)
    });
    let finding = Finding::new(Code::MechanismUnavailable, Severity::Note, summary);
    Some(finding.because(evidence).on_pairs(lacking.values().flat_map(|(_, pairs)| pairs).copied()))
}
