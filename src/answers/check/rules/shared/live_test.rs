//! Groups the failures of the live test by their symptoms, and says which programs they affect.

use super::*;

/// A function that picks one kind of symptom from the results of a test.
pub(crate) type Diagnosis<'a> = &'a dyn Fn(&Trial) -> Vec<(Site, Symptom)>;

pub(crate) fn wrong_pairs<'a>(case: &Case<'a>, mirrored: bool) -> Option<Vec<&'a Pair>> {
    non_empty(case.report.pairs().iter().filter(|pair| {
        let damages = pair.results.trials().flat_map(|(_, trial)| damages(trial));
        damages.map(|(_, damage)| damage.mirrored).max() == Some(mirrored)
    }))
}

/// A finding for the steps that hung or returned an error, both in GPU pairs and in the GPUs'
/// self-tests.
pub(crate) fn failed_steps(
    case: &Case<'_>,
    code: Code,
    lead: &str,
    wanted: fn(&Failure) -> bool,
) -> Option<Finding> {
    const RESET: &str = "may need a reset. Read the driver's messages:";
    let symptoms = |trial: &Trial| -> Vec<(Site, Symptom)> {
        let found = failures(trial).filter(|(_, failure)| wanted(failure));
        found.map(|(site, failure)| (site, Symptom::of_failure(failure))).collect()
    };
    let has_symptoms =
        |pair: &&Pair| pair.results.trials().any(|(_, trial)| !symptoms(trial).is_empty());
    let pairs: Vec<&Pair> = case.report.pairs().iter().filter(has_symptoms).collect();
    let (gpus, evidence) = by_self_test(case, &symptoms);
    let places = [
        (!pairs.is_empty()).then(|| in_which_pairs(&pairs)),
        (!gpus.is_empty()).then(|| format!("in the self-test of {}", names(&gpus))),
    ];
    let summary = format!("{lead} {}.", words::list(non_empty(places.into_iter().flatten())?));
    let mut finding =
        Finding::new(code, summary).because(by_pair(&pairs, &symptoms)).because(evidence);
    if !gpus.is_empty() {
        finding = finding
            .advise(Remedy::Next, format!("A GPU that fails with no other GPU involved {RESET}"))
            .run("sudo dmesg | grep Xid");
    }
    Some(finding.on(gpus).on_failing(pairs))
}

pub(crate) fn in_which_pairs(pairs: &[&Pair]) -> String {
    let count = words::count(pairs.len(), "pair");
    match common_gpu(pairs.iter().copied()) {
        Some(gpu) => format!("in {count}, all of them with {gpu}"),
        None => format!("in {count}: {}", describe_pairs(pairs.iter().copied())),
    }
}

/// Gives one line for each symptom, followed by lines about the mechanisms that fail. A symptom's
/// line names its pairs only if some pairs do not have that symptom.
pub(crate) fn by_pair(pairs: &[&Pair], diagnose: Diagnosis<'_>) -> Vec<String> {
    let mut groups: BTreeMap<(Sites, Symptom), Vec<&Pair>> = BTreeMap::new();
    for &pair in pairs {
        for (symptom, sites) in symptoms_of(&pair.results, diagnose) {
            groups.entry((sites.without_repeats(), symptom)).or_default().push(pair);
        }
    }
    let mut lines = Vec::new();
    for ((sites, symptom), own) in groups {
        let is_common = own.len() == pairs.len();
        let which = if is_common { String::new() } else { describe_pairs(own) + ", " };
        lines.push(words::capitalised(&format!("{which}{sites}: {symptom}.")));
    }
    lines.extend(affected_programs(pairs));
    lines
}

/// The GPUs whose self-test has symptoms, and a line for each symptom.
pub(crate) fn by_self_test<'a>(
    case: &Case<'a>,
    diagnose: Diagnosis<'_>,
) -> (Vec<&'a Device>, Vec<String>) {
    let mut groups: BTreeMap<(bool, Sites, Symptom), Vec<&Device>> = BTreeMap::new();
    for SelfTest { gpu, own, host, .. } in &case.report.self_tests {
        for (on_host, results) in [(false, own), (true, host)] {
            for (symptom, sites) in symptoms_of(results, diagnose) {
                groups.entry((on_host, sites, symptom)).or_default().push(gpu);
            }
        }
    }
    let evidence = groups.iter().map(|((on_host, sites, symptom), gpus)| {
        let memory = if *on_host { "host" } else { "own" };
        format!("{}, {memory} memory, {sites}: {symptom}.", names(gpus))
    });
    let evidence = evidence.collect();
    (groups.into_values().flatten().collect(), evidence)
}

pub(crate) fn wrong_data(case: &Case<'_>, trial: &Trial) -> Vec<(Site, Symptom)> {
    let words = case.topology.snapshot.live.known().map_or(0, |live| live.buffer_bytes / 4);
    damages(trial).map(|(site, damage)| (site, Symptom::of_damage(damage, words))).collect()
}

pub(crate) fn symptoms_of(results: &Results, diagnose: Diagnosis<'_>) -> BTreeMap<Symptom, Sites> {
    let mut symptoms: BTreeMap<Symptom, Sites> = BTreeMap::new();
    for (mechanism, trial) in results.trials() {
        for (site, symptom) in diagnose(trial) {
            symptoms.entry(symptom).or_default().insert(mechanism, site);
        }
    }
    symptoms
}

pub(crate) fn users(mechanism: Mechanism) -> &'static str {
    match mechanism {
        Mechanism::InProcess | Mechanism::ThroughHost => {
            "programs that use several GPUs in one process, such as PyTorch when it copies between \
             devices"
        }
        Mechanism::Ipc => "vLLM's own all-reduce, and NCCL with NCCL_CUMEM_ENABLE=0",
        Mechanism::Export => "NCCL with cuMem, which is the default in recent versions",
    }
}

/// Says which mechanisms fail for these pairs, which work, and which programs are affected. A pair
/// that was not tested across processes is left out.
pub(crate) fn affected_programs(pairs: &[&Pair]) -> Vec<String> {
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
        let methods = |mechanisms: &[Mechanism]| words::list(mechanisms.iter().copied().map(how));
        let line = if failed == Mechanism::DIRECT {
            format!(
                "{it} fails both within one process and across processes, so it can affect any \
                 job."
            )
        } else {
            let but = if working.is_empty() {
                String::new()
            } else {
                format!(", but works {}", methods(&working))
            };
            let users = failed.iter().copied().map(users).join("; and ");
            format!("{it} fails {}{but}. That affects {users}.", methods(&failed))
        };
        lines.push(words::capitalised(&line));
    }
    lines
}
