//! The faults that the live test saw, grouped by what they share.

use std::collections::BTreeMap;

use super::mechanisms::whom_it_affects;
use super::{Case, names, non_empty};
use crate::answers::check::pair::common_gpu;
use crate::answers::check::symptom::{Site, Sites, Symptom, damages, failures};
use crate::answers::check::{
    Code, Control, Finding, Pair, Remedy, Results, Severity, describe_pairs,
};
use crate::snapshot::{Failure, Shape, Trial};
use crate::topology::Device;
use crate::util::words;

/// Picks the symptoms of one kind from a trial.
type Diagnosis<'a> = &'a dyn Fn(&Trial) -> Vec<(Site, Symptom)>;

pub(super) fn broken(case: &Case<'_>) -> Option<Finding> {
    let pairs = wrong_pairs(case, false)?;
    let summary = format!("Wrong data arrives {}.", whereabouts(&pairs));
    let mut evidence = by_pair(&pairs, &|trial| wrong_data(case, trial));
    let reads_ones = |pair: &&Pair| {
        let mut damages = pair.results.trials().flat_map(|(_, trial)| damages(trial));
        !pair.is_nvlink() && damages.any(|(_, damage)| damage.shape == Shape::AllOnes)
    };
    if pairs.iter().any(reads_ones)
        && let Some(line) = evidence.iter_mut().find(|line| line.ends_with("0xffffffff."))
    {
        line.pop();
        *line += ", which is what a rejected PCIe read returns.";
    }
    let finding = Finding::new(Code::P2pBroken, Severity::Fault, summary);
    Some(finding.on_failing(pairs).because(evidence))
}

pub(super) fn mirror(case: &Case<'_>) -> Option<Finding> {
    const ADVICE: &str = "The GPUs have a private copy of each other's memory, as some VMs arrange. \
        The host's operator must enable real peer access, or stop the guest from claiming it.";
    let pairs = wrong_pairs(case, true)?;
    let summary = format!(
        "The writer reads its data back, but the owner never sees it, {}.",
        whereabouts(&pairs)
    );
    let finding = Finding::new(Code::P2pMirror, Severity::Fault, summary)
        .because(by_pair(&pairs, &|trial| wrong_data(case, trial)))
        .on_failing(pairs)
        .advise(Remedy::Lasting, ADVICE);
    Some(finding.or_avoid_peer_access())
}

pub(super) fn hang(case: &Case<'_>) -> Option<Finding> {
    unfinished(case, Code::P2pHang, "The test hung", |failure| {
        matches!(failure, Failure::Hang { .. })
    })
}

pub(super) fn error(case: &Case<'_>) -> Option<Finding> {
    unfinished(case, Code::P2pError, "The test failed", |failure| {
        matches!(failure, Failure::Error { .. })
    })
}

pub(super) fn faulty_gpu(case: &Case<'_>) -> Option<Finding> {
    const LASTING: &str =
        "If only host memory is wrong, suspect the slot or the IOMMU; otherwise replace the GPU.";
    let (gpus, evidence) = by_control(case, &|trial| wrong_data(case, trial));
    let gpus = non_empty(gpus)?;
    let summary = format!("{} gave wrong data with no peer involved.", names(&gpus));
    let finding = Finding::new(Code::GpuFaulty, Severity::Fault, summary)
        .on(gpus)
        .because(evidence)
        .advise(Remedy::First, "Keep jobs off it, and look for memory errors:")
        .run("nvidia-smi -q -d ECC,ROW_REMAPPER")
        .advise(Remedy::Lasting, LASTING);
    Some(finding)
}

fn wrong_pairs<'a>(case: &Case<'a>, mirrored: bool) -> Option<Vec<&'a Pair>> {
    non_empty(case.report.pairs().iter().filter(|pair| {
        let damages = pair.results.trials().flat_map(|(_, trial)| damages(trial));
        damages.map(|(_, damage)| damage.mirrored).max() == Some(mirrored)
    }))
}

/// The steps that gave no result, for pairs and for controls.
fn unfinished(
    case: &Case<'_>,
    code: Code,
    lead: &str,
    wanted: fn(&Failure) -> bool,
) -> Option<Finding> {
    const RESET: &str = "may need a reset. See what the driver logged:";
    let symptoms = |trial: &Trial| -> Vec<(Site, Symptom)> {
        let found = failures(trial).filter(|(_, failure)| wanted(failure));
        found.map(|(site, failure)| (site, Symptom::of_failure(failure))).collect()
    };
    let has_symptoms =
        |pair: &&Pair| pair.results.trials().any(|(_, trial)| !symptoms(trial).is_empty());
    let pairs: Vec<&Pair> = case.report.pairs().iter().filter(has_symptoms).collect();
    let (gpus, evidence) = by_control(case, &symptoms);
    let places = [
        (!pairs.is_empty()).then(|| whereabouts(&pairs)),
        (!gpus.is_empty()).then(|| format!("in the control of {}", names(&gpus))),
    ];
    let summary = format!("{lead} {}.", words::list(non_empty(places.into_iter().flatten())?));
    let mut finding = Finding::new(code, Severity::Fault, summary)
        .because(by_pair(&pairs, &symptoms))
        .because(evidence);
    if !gpus.is_empty() {
        finding = finding
            .advise(Remedy::Next, format!("A GPU that fails with no peer involved {RESET}"))
            .run("sudo dmesg | grep Xid");
    }
    Some(finding.on(gpus).on_failing(pairs))
}

fn whereabouts(pairs: &[&Pair]) -> String {
    let count = words::count(pairs.len(), "pair");
    match common_gpu(pairs.iter().copied()) {
        Some(gpu) => format!("in {count}, all of them with {gpu}"),
        None => format!("in {count}: {}", describe_pairs(pairs.iter().copied())),
    }
}

/// One line for each symptom, which names its pairs only if it is not common to them all. Then
/// the mechanisms.
fn by_pair(pairs: &[&Pair], diagnose: Diagnosis<'_>) -> Vec<String> {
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
    lines.extend(whom_it_affects(pairs));
    lines
}

/// The GPUs whose control has symptoms, and a line for each symptom.
fn by_control<'a>(case: &Case<'a>, diagnose: Diagnosis<'_>) -> (Vec<&'a Device>, Vec<String>) {
    let mut groups: BTreeMap<(bool, Sites, Symptom), Vec<&Device>> = BTreeMap::new();
    for Control { gpu, own, host, .. } in &case.report.controls {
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

fn wrong_data(case: &Case<'_>, trial: &Trial) -> Vec<(Site, Symptom)> {
    let words = case.topology.live().known().map_or(0, |live| live.buffer_bytes / 4);
    damages(trial).map(|(site, damage)| (site, Symptom::of_damage(damage, words))).collect()
}

fn symptoms_of(results: &Results, diagnose: Diagnosis<'_>) -> BTreeMap<Symptom, Sites> {
    let mut symptoms: BTreeMap<Symptom, Sites> = BTreeMap::new();
    for (mechanism, trial) in results.trials() {
        for (site, symptom) in diagnose(trial) {
            symptoms.entry(symptom).or_default().insert(mechanism, site);
        }
    }
    symptoms
}
