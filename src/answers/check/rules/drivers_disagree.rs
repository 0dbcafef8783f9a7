//! The rule `drivers-disagree`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "drivers-disagree",
    severity: Severity::Warning,
    tests: &[Test::Host(disagreement), Test::Host(between_models)],
    summary: "NVML and CUDA give different answers about peer access.",
    meaning: "Both NVML (the driver's management library) and CUDA report whether one GPU can \
              access the memory of another. Here one of them says yes and the other says no, or \
              peer access is reported in only one direction. CUDA always refuses peer access \
              between two different GPU models, so that case is only a note.",
    why: "Programs that ask different libraries choose different routes for their data, and can \
          then wait for each other forever.",
    fix: "Make sure that libcuda, NVML and the kernel module have the same version.",
    without_root: "In a container, remove any libcuda that is included in the image. Otherwise, \
                   set the environment variable that the report gives as the workaround.",
};

const ONE_VERSION: &str = "Make sure that libcuda, NVML and the kernel module have the same \
                           version. A container image may include its own libcuda.";

fn disagreement(case: &Case<'_>) -> Option<Finding> {
    let pairs = || {
        case.report.pairs().iter().filter(|pair| {
            !case.topology.state(pair.from()).is_in_mig()
                && !case.topology.state(pair.to()).is_in_mig()
        })
    };
    let nvml = |pair: &Pair| {
        pair.status.get().filter(|&s| s != P2pStatus::Unknown).map(|s| s == P2pStatus::Ok)
    };
    let routes_are_certain = !case.topology.routes_are_uncertain();
    let cuda =
        |pair: &Pair| pair.claim.get().filter(|_| routes_are_certain).map(|claim| claim.access);
    let answer = |pair: &Pair| cuda(pair).or(nvml(pair));
    let refused = pairs().filter(|pair| answer(pair) == Some(false));
    let refused: BTreeSet<(usize, usize)> =
        refused.map(|pair| (pair.from().number, pair.to().number)).collect();

    let mut kinds: BTreeMap<&str, Vec<&Pair>> = BTreeMap::new();
    for pair in pairs() {
        let kind = match (nvml(pair), cuda(pair)) {
            _ if is_between_models(pair) => continue,
            (Some(true), Some(false)) => "NVML claims peer access, but CUDA does not",
            (Some(false), Some(true)) => "CUDA claims peer access, but NVML does not",
            _ if answer(pair) == Some(true)
                && refused.contains(&(pair.to().number, pair.from().number)) =>
            {
                "Peer access is claimed only in this direction"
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
    let finding = Finding::new(Code::DriversDisagree, summary)
        .on_pairs(pairs)
        .because(evidence)
        .advise(Remedy::Lasting, ONE_VERSION);
    Some(finding.or_avoid_peer_access())
}

/// CUDA refuses peer access between two different GPU models, whatever NVML reports for the pair.
fn is_between_models(pair: &Pair) -> bool {
    pair.from().description() != pair.to().description()
        && pair.status.get() == Some(P2pStatus::Ok)
        && pair.is_refused()
}

fn between_models(case: &Case<'_>) -> Option<Finding> {
    let pairs = non_empty(case.report.pairs().iter().filter(|pair| is_between_models(pair)))?;
    let summary = format!(
        "CUDA refuses peer access between different GPU models, although NVML claims it: {}.",
        describe_pairs(pairs.iter().copied())
    );
    Some(Finding::new(Code::DriversDisagree, summary).with_severity(Severity::Note).on_pairs(pairs))
}
