//! The rule `mechanism-unavailable`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "mechanism-unavailable",
    severity: Severity::Note,
    tests: &[Test::Host(unavailable)],
    summary: "This platform lacks one method of sharing GPU memory between processes.",
    meaning: "CUDA has two methods of sharing GPU memory between processes: legacy IPC handles \
              and cuMem export. One of them is not available here, as happens under WSL, so topo \
              could not test it.",
    why: "Programs that rely on that method cannot use peer access. The GPUs are not faulty.",
    fix: "Use a native Linux host, or a newer driver.",
    without_root: "Choose the method that NCCL uses: NCCL_CUMEM_ENABLE=0 selects legacy IPC, and \
                   NCCL_CUMEM_ENABLE=1 selects cuMem export.",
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
        "GPU memory could not be shared between processes {} here, so that was not tested. The \
         GPUs are not the cause.",
        lacking.keys().copied().map(how).join(" or ")
    );
    let evidence = lacking.iter().map(|(&mechanism, (detail, pairs))| {
        let pairs = describe_pairs(pairs.iter().copied());
        let line = format!(
            "{}, {pairs}: {detail}. This method is used by {}.",
            how(mechanism),
            users(mechanism)
        );
        words::capitalised(&line)
    });
    let finding = Finding::new(Code::MechanismUnavailable, summary);
    Some(finding.because(evidence).on_pairs(lacking.values().flat_map(|(_, pairs)| pairs).copied()))
}
