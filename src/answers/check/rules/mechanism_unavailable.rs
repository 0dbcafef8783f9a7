//! The rule `mechanism-unavailable`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "mechanism-unavailable",
    severity: Severity::Note,
    tests: &[Test::Host(unavailable)],
    summary: "This platform lacks one way of sharing GPU memory between processes.",
    meaning: "topo tests both of CUDA's ways: legacy IPC handles and cuMem export. One of them is \
        not available here, as under WSL, and was not tested.",
    why: "Programs that rely on that way cannot use peer access. The GPUs are not at fault.",
    fix: "Use a native Linux host, or a newer driver.",
    without_root: "NCCL_CUMEM_ENABLE=0 or 1 chooses the way that NCCL uses.",
};

fn unavailable(case: &Case<'_>) -> Option<Finding> {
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
    let finding = Finding::new(Code::MechanismUnavailable, summary);
    Some(finding.because(evidence).on_pairs(lacking.values().flat_map(|(_, pairs)| pairs).copied()))
}
