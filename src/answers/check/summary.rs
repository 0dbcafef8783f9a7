//! The verdict of a report in sentences, and the list of what the check could not find out.

use super::pair::common_gpu;
use super::rules::driver_failed;
use super::{Code, Finding, Pair, Policy, Report, Results, Severity, Verdict, describe_pairs};
use crate::answers::{Unknown, Weight};
use crate::snapshot::{Cause, Fact, RunKind, Trial};
use crate::topology::{Device, Topology};
use crate::util::words;
use std::collections::BTreeSet;

/// The failures come first, and then whatever makes the check incomplete. The summary says that
/// something works only if there is neither.
pub(crate) fn of(report: &Report, policy: &Policy) -> String {
    let findings = || report.findings().iter();
    let mut sentences = Vec::from_iter(failed_pairs(report));
    // `failed_pairs` has already counted the live test's faults between GPUs.
    let is_counted = |fault: &&Finding| fault.code.is_of_the_live_test() && !fault.pairs.is_empty();
    let faults = findings().filter(|finding| finding.severity == Severity::Fault);
    sentences.extend(faults.filter(|fault| !is_counted(fault)).map(|fault| fault.summary.clone()));

    let (failed_drivers, warnings): (Vec<&Finding>, Vec<&Finding>) = findings()
        .filter(|finding| finding.severity == Severity::Warning && !policy.allows(finding))
        .partition(|warning| warning.code == Code::DriverFailed);
    if sentences.is_empty() && policy.strict && !warnings.is_empty() {
        sentences.push(format!("With --strict, the check fails because of {}.", list(&warnings)));
    }
    sentences.extend(failed_drivers.iter().map(|warning| warning.summary.clone()));

    if let Some(gap) = report.gap()
        && failed_drivers.is_empty()
        && !(gap.weight == Weight::OfSilentGpus
            && findings().any(|finding| finding.code == Code::GpuLost))
    {
        let lead = if sentences.is_empty() { "This is not a pass: " } else { "" };
        sentences.push(words::capitalised(&format!("{lead}{}.", gap.text)));
    }
    if sentences.is_empty() {
        sentences.push(success(report));
        sentences.extend(report.nccl_test.known().map(|_| "NCCL passed too.".into()));
        if !warnings.is_empty() {
            sentences.push(format!("The check found {}.", list(&warnings)));
        }
    } else if !report.live
        && failed_drivers.is_empty()
        && report.job.is_none()
        && programs(report, is_checked).is_empty()
    {
        sentences.push("No data transfer was tested.".into());
    }
    if !report.left_out.is_empty() {
        let checked = words::gpus(report.self_tests.iter().map(|self_test| self_test.gpu.number));
        let others = words::gpus(report.left_out.iter().copied());
        sentences.push(format!("The check was limited to {checked}, and left out {others}."));
    }
    sentences.join(" ")
}

/// `2 warnings: nvlink-down (GPU3) and link-degraded (mlx5_0)`.
fn list(warnings: &[&Finding]) -> String {
    let named = warnings.iter().map(|warning| match warning.concerns.as_str() {
        "" => warning.code().into(),
        devices => format!("{} ({devices})", warning.code()),
    });
    format!("{}: {}", words::count(warnings.len(), "warning"), words::some(named, 3))
}

fn failed_pairs(report: &Report) -> Option<String> {
    let failed: Vec<&Pair> =
        report.pairs().iter().filter(|pair| pair.verdict().is_fault()).collect();
    if failed.is_empty() {
        return None;
    }
    let gpus = words::gpus(failed.iter().flat_map(|pair| [pair.from().number, pair.to().number]));
    let share = words::share_of_pairs(failed.len(), report.pairs().len());
    let share = match common_gpu(failed.iter().copied()) {
        Some(gpu) => format!("{share}, all of them with {gpu}"),
        None => format!("{share}, on {gpus}"),
    };
    if failed.iter().all(|pair| pair.is_claimed() && pair.results.failures().next().is_none()) {
        return Some(format!(
            "Peer access is broken {share}. CUDA says that it is supported and no call fails, \
             but the data is wrong."
        ));
    }
    let kinds = [
        (Verdict::Broken, "gave wrong data"),
        (Verdict::Hang, "hung"),
        (Verdict::Error, "ended with an error"),
    ];
    let counted = kinds.into_iter().map(|(verdict, words)| (report.count(verdict), words));
    let kinds =
        counted.filter(|&(count, _)| count > 0).map(|(count, words)| format!("{count} {words}"));
    Some(format!("The live test failed {share}: {}.", words::list(kinds)))
}

/// What the live test left out, as a clause.
pub(super) fn untested(report: &Report) -> Option<String> {
    let gpus: Vec<usize> = report.untested_gpus().map(|(gpu, _)| gpu.number).collect();
    let pairs = || report.pairs().iter().filter(|pair| pair.verdict() == Verdict::Untested);
    let share = format!("{} of {}", pairs().count(), words::count(report.pairs().len(), "pair"));
    match (gpus.is_empty(), pairs().next().is_none()) {
        (true, true) => None,
        (true, false) => Some(format!("{share} could not be tested ({})", describe_pairs(pairs()))),
        (false, true) => Some(format!("{} could not be tested", words::gpus(gpus))),
        (false, false) => Some(format!("{} and {share} could not be tested", words::gpus(gpus))),
    }
}

fn success(report: &Report) -> String {
    if !report.live {
        return without_the_live_test(report);
    }
    match (report.count(Verdict::Ok), report.count(Verdict::Unsupported)) {
        (0, 0) => {
            "The GPU passed its self-test, on its own memory and on host memory. There is no \
             pair of GPUs to test."
                .into()
        }
        (0, _) => {
            "No fault was found. No pair of GPUs supports peer access, so copies between them go \
             through host memory."
                .into()
        }
        (ok, 0) => format!("Peer access works {}.", words::share_of_pairs(ok, ok)),
        (ok, rest) => {
            let working = match ok {
                1 => "the one ordered GPU pair that supports it".into(),
                2 => "the two ordered GPU pairs that support it".into(),
                _ => format!("all {ok} ordered GPU pairs that support it"),
            };
            let others = if rest == 1 { "one does".into() } else { format!("{rest} do") };
            format!("Peer access works for {working}; the other {others} not support it.")
        }
    }
}

fn without_the_live_test(report: &Report) -> String {
    let (checkers, timers) = (programs(report, is_checked), programs(report, |_| true));
    if let [rate] = &report.rates[..] {
        return format!("The log shows no failure. {}", rate.judged_in_words());
    }
    if timers.is_empty() && report.job.is_some() {
        return "The log shows no failure.".into();
    }
    if timers.is_empty() {
        return "No fault was found, but no data transfer was tested.".into();
    }
    if checkers.is_empty() {
        return format!(
            "No fault was found, but the data was not checked: {timers} only measured the speed \
             of the copies. Wrong data can arrive just as fast as correct data."
        );
    }
    match report.count(Verdict::Ok) {
        0 => {
            format!("No fault was found, but {checkers} did not check a transfer between two GPUs.")
        }
        ok => format!(
            "No fault was found: {checkers} received correct data {}.",
            words::share_of_pairs(ok, report.pairs().len())
        ),
    }
}

fn is_checked(trial: &Trial) -> bool {
    trial.passed() || trial.failed()
}

/// The names of the programs other than topo that have a trial for which `wanted` is true.
fn programs(report: &Report, wanted: fn(&Trial) -> bool) -> String {
    let hosts = report.self_tests.iter().map(|self_test| &self_test.host);
    let records =
        report.pairs().iter().map(|pair| &pair.results).chain(hosts).flat_map(Results::imported);
    let names =
        records.filter(|record| wanted(&record.outcome)).map(|record| record.program.to_string());
    words::list(BTreeSet::from_iter(names))
}

/// A text that names no GPU cannot pass. The sentence depends on the report's findings.
pub(super) fn no_gpu(topology: &Topology<'_>, report: &Report) -> Option<Unknown> {
    if !topology.gpus().is_empty() || report.job.is_some() || topology.snapshot.origin.has_sysfs() {
        return None;
    }
    let text = if report.findings().is_empty() {
        "the text shows no error, but it names no GPU that could be checked"
    } else {
        "the text names no GPU that could be checked"
    };
    Some(Unknown::gap("no-gpu", text))
}

pub(super) fn gaps(topology: &Topology<'_>, report: &Report) -> Vec<Unknown> {
    let mut unknowns = Unknown::of_source(topology);
    unknowns.extend(
        topology.snapshot.origin.fragments.iter().map(|text| Unknown::gap("fragment", text)),
    );
    if report.live {
        unknowns.extend(untested(report).map(|text| Unknown::gap("untested", text)));
    }
    if report.soak.is_some_and(|soak| !soak.finished) {
        unknowns.push(Unknown::gap("soak", "the soak test ended early"));
    }

    let mut rounds =
        topology.snapshot.runs.iter().filter(|run| {
            matches!(run.kind, RunKind::Cluster | RunKind::Pair(_) | RunKind::Across(_))
        });
    if rounds.any(|round| round.ranks.iter().any(|rank| rank.ending.is_fault())) {
        const CHECK_FOLDER: &str = "NCCL failed between this node and another node. To find out \
            which node is at fault, run `topo check FOLDER` on the folder of the cluster test";
        unknowns.push(Unknown::gap("other-nodes", CHECK_FOLDER).weighing(Weight::ForTheCluster));
    }
    for (name, _) in driver_failed::failed_drivers(topology) {
        unknowns.push(Unknown::gap("driver", format!("{name} did not start")));
    }
    let errors =
        [topology.snapshot.nvml.error(), topology.snapshot.cuda.error()].into_iter().flatten();
    for error in errors.filter(|error| error.cause == Cause::Interrupted) {
        unknowns.push(Unknown::gap("interrupted", &error.reason));
    }
    unknowns.extend(Unknown::of_silent(topology, topology.selected_gpus()));
    if topology.snapshot.origin.order_assumed && !report.pairs().is_empty() {
        unknowns.push(Unknown::limit(
            "order",
            "whether CUDA numbers the GPUs as nvidia-smi does (that order is assumed)",
        ));
    }
    if !topology.knows_nvlink() && !report.pairs().is_empty() {
        let why = if topology.snapshot.nvml == Fact::Absent {
            " (NVML is not installed, or no driver is loaded)"
        } else {
            ""
        };
        unknowns.push(Unknown::limit("nvlink", format!("whether NVLink connects any pair{why}")));
    }
    let is_open = |pair: &&Pair| pair.label().is_none() && pair.from().number < pair.to().number;
    let open = report.pairs().iter().filter(is_open).count();
    if open > 0 {
        let text = if open == 1 {
            "the label of one pair".into()
        } else {
            format!("the labels of {open} pairs")
        };
        unknowns.push(Unknown::limit("labels", text));
    }
    let unplaced = topology.selected_gpus().filter(|gpu| !topology.is_placed(gpu));
    let unplaced: Vec<&Device> = unplaced.collect();
    if !unplaced.is_empty() {
        unknowns.push(Unknown::limit(
            "place",
            format!("the position of {} in the PCIe tree", Device::names(&unplaced)),
        ));
    }
    unknowns
}
