//! The report of `topo check` for people: the verdict and the fix, then the matrix and the
//! evidence.

mod both_directions;
mod cells;
mod details;
mod findings;
mod junit;
mod rates;
mod soak;

pub(super) use findings::add_details;

use std::collections::BTreeMap;

use super::monitor::{line, metrics};
use super::{Export, Format, Page, Tone};
use crate::answers::Answer;
use crate::answers::check::job::Overview;
use crate::answers::check::{BusRate, Checked, Finding, Report, Severity, Verdict, describe_pairs};
use crate::answers::nccl::VLLM_FLAG;
use crate::snapshot::{P2pStatus, Skip, SkipReason};
use crate::topology::Device;
use crate::util::json::Object;
use crate::util::words;

impl Export for Checked<'_> {
    const SHOWS_UNKNOWNS: bool = true;

    fn page(&self) -> Page {
        page(self)
    }

    fn json(&self) -> Object {
        super::report::json(&self.report, &self.policy)
    }

    fn special(&self, format: Format) -> Result<String, String> {
        match format {
            Format::Junit => Ok(junit::of(&self.report, &self.policy)),
            Format::Line => Ok(line::of_check(self)),
            Format::Prometheus => Ok(metrics::of_check(self)),
            _ => Err(format.lacking()),
        }
    }
}

/// With `verbose`, the page lists every pair and shows the fixes of every finding.
fn page(checked: &Checked<'_>) -> Page {
    let &Checked { topology, ref report, verbose, .. } = checked;
    let mut page = Page::default();
    let gravest = report.findings().iter().map(Finding::severity).max();
    let tone = if checked.found() || gravest == Some(Severity::Fault) {
        Tone::Bad
    } else if report.live && report.is_complete() && gravest < Some(Severity::Warning) {
        Tone::Good
    } else {
        Tone::Caution
    };
    findings::add_opening(page.text(tone.of(checked.summary())), checked);
    if !report.pairs().is_empty() {
        cells::add(page.gap(), report, verbose);
    }
    remarks(page.gap(), report);
    if verbose && !report.pairs().is_empty() {
        details::add(&mut page, report);
    }
    rates::add(&mut page, report, verbose);
    both_directions::add(&mut page, report);
    soak::add(&mut page, report, verbose);

    findings::add_all(&mut page, checked);
    if let Some(sentences) =
        report.job.as_ref().map(Overview::sentences).filter(|all| !all.is_empty())
    {
        page.gap().lead(Tone::Strong.of("About the job:"), sentences.join(" "));
    }
    if !report.nccl_passed.is_empty() {
        page.gap().text(report.nccl_passed.join(" "));
    } else if report.nccl.totals.pairs > 0
        && (!report.nccl.totals.is_unknown() || report.nccl.needed.is_some())
    {
        let mut fixes = report.findings().iter().flat_map(Finding::advice);
        let has_flag =
            fixes.any(|fix| fix.command.as_ref().is_some_and(|it| it.contains(VLLM_FLAG)));
        page.gap().text(if has_flag { report.nccl.of_nccl() } else { report.nccl.summary() });
        if tone == Tone::Good {
            page.text("To also test the NCCL library that your job uses, run `topo check --nccl`.");
        }
    }
    let summary = checked.summary();
    let not_in_summary =
        report.rates.iter().map(BusRate::judged_in_words).filter(|text| !summary.contains(text));
    for (place, text) in not_in_summary.enumerate() {
        if place == 0 {
            page.gap().text(Tone::Strong.of("NCCL's bandwidth:"));
        }
        page.item("", text);
    }
    // Skip the first reason why the check is incomplete, because the summary already gives it.
    for gap in report.unknowns.iter().filter(|unknown| unknown.is_gap()).skip(1) {
        page.gap().lead(Tone::Caution.of("Also incomplete:"), format!("{}.", gap.text));
    }
    // A job's log is not expected to describe the machine, so a missing kernel log is not reported.
    let is_only_a_log = report.job.is_some() && topology.gpus().is_empty();
    let limits = checked.unknowns().into_iter().filter(|unknown| !unknown.is_gap());
    let limits = limits.filter(|unknown| !is_only_a_log || unknown.topic != "kernel-log");
    let limits = itertools::join(limits.map(|unknown| unknown.text), "; ");
    if !limits.is_empty() {
        page.gap().lead(Tone::Strong.of("Could not determine:"), format!("{limits}."));
    }
    if is_only_a_log
        && gravest < Some(Severity::Warning)
        && report.is_complete()
        && report.rates.is_empty()
    {
        page.gap().text(
            "If the job hangs without an error, run `sudo topo check --nccl` on each of its nodes.",
        );
    } else if !topology.snapshot.origin.has_sysfs() && !is_only_a_log {
        add_next_step(page.gap(), gravest == Some(Severity::Fault));
    }
    page
}

/// Asks for a check on the machine itself, when only other tools' output is available. The live
/// test has frozen hosts that were already broken, so it is left out while there is a known fault.
fn add_next_step(page: &mut Page, has_fault: bool) {
    let (what, flag) = if has_fault {
        ("collects the missing information without moving data between GPUs", " --no-live")
    } else {
        ("collects the missing information and tests that data moves correctly between GPUs", "")
    };
    let request = format!(
        "ask the machine's owner to run this command and send you machine.json. It {what}."
    );
    page.lead(Tone::Strong.of("To learn more,"), request);
    page.command(format!("sudo topo check{flag} --anonymous --save machine.json"));
}

/// Adds what the matrix cannot show: CUDA's device numbers, and why pairs are unsupported or
/// untested.
fn remarks(page: &mut Page, report: &Report) {
    let ordinals = || {
        report.self_tests.iter().filter_map(|self_test| Some((&self_test.gpu, self_test.ordinal?)))
    };
    if ordinals().any(|(gpu, ordinal)| gpu.number != ordinal as usize) {
        let ordinals =
            itertools::join(ordinals().map(|(gpu, ordinal)| format!("{gpu}={ordinal}")), " ");
        page.lead(Tone::Strong.of("CUDA's device numbers:"), ordinals);
    }

    let unsupported = report.pairs().iter().filter(|pair| pair.verdict() == Verdict::Unsupported);
    for ((status, copied), pairs) in
        grouped(unsupported, |pair| (pair.status.get(), pair.results.trial().passed()))
    {
        let why = match status {
            Some(P2pStatus::TopologyNotSupported) => " NVML says \"topology not supported\": the \
                link between their host bridges does not carry peer traffic, and no firmware \
                setting changes that."
                .into(),
            Some(status) if status != P2pStatus::Ok => format!(" NVML says \"{}\".", status),
            _ => String::new(),
        };
        let copy = match (copied, report.live) {
            (true, _) => " Copies between these GPUs still work, through host memory.",
            (false, true) => " Copying through host memory was not tested.",
            (false, false) if why.is_empty() => continue,
            (false, false) => "",
        };
        let which = if pairs.len() == report.count(Verdict::Unsupported) {
            words::count(pairs.len(), "ordered pair")
        } else {
            describe_pairs(pairs)
        };
        page.lead(Tone::Strong.of("No peer access:"), format!("{which}.{why}{copy}"));
    }
    if !report.live {
        return;
    }

    let not_passed: Vec<&Device> =
        report.self_tests.iter().filter(|c| c.verdict() != Verdict::Ok).map(|c| &*c.gpu).collect();
    let hint = |skip: &Skip| {
        if skip.reason == SkipReason::Busy {
            ". If a hung job left processes behind, stop them. To test anyway, add `--include-busy`"
        } else {
            ""
        }
    };
    for (skip, gpus) in grouped(report.untested_gpus(), |&(_, skip)| skip) {
        let gpus = words::gpus(gpus.iter().map(|(gpu, _)| gpu.number));
        page.lead(Tone::Caution.of("Untested:"), format!("{gpus}: {}{}.", skip.detail, hint(skip)));
    }
    let untested = report.pairs().iter().filter(|pair| pair.verdict() == Verdict::Untested);
    let untested = untested
        .filter(|pair| !not_passed.contains(&pair.from()) && !not_passed.contains(&pair.to()));
    for (skip, pairs) in grouped(untested, |pair| pair.results.skip()) {
        let why = skip.map_or("no result".into(), |skip| format!("{}{}", skip.detail, hint(skip)));
        page.lead(Tone::Caution.of("Untested:"), format!("{}: {why}.", describe_pairs(pairs)));
    }
}

fn grouped<T, K: Ord>(
    items: impl Iterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> BTreeMap<K, Vec<T>> {
    let mut groups: BTreeMap<K, Vec<T>> = BTreeMap::new();
    items.for_each(|item| groups.entry(key(&item)).or_default().push(item));
    groups
}
