//! The findings of a check: first the likely cause and the first steps, then each finding with its
//! evidence.

use std::ptr;

use crate::answers::check::{Checked, Remedy};
use crate::render::pages::{Page, Span, Tone};
use crate::{Finding, Fix, Severity};

/// Adds the lines directly below the verdict: the likely cause and what to do first.
pub(super) fn add_opening(page: &mut Page, checked: &Checked<'_>) {
    if let Some(cause) = likely_cause(checked) {
        page.lead(Tone::Strong.of("Likely cause:"), &cause.summary);
    } else if let Some(suspect) = suspect(checked) {
        page.lead(Tone::Strong.of(title(suspect.remedy)), &suspect.text);
    } else if let Some(suspect) = &checked.report.suspect {
        page.lead(Tone::Strong.of("If a job hangs,"), suspect);
    }
    for (step, fix) in checked.first_steps().into_iter().enumerate() {
        page.lead(Tone::Strong.of(if step == 0 { "Do this now:" } else { "Then:" }), &fix.text);
        if let Some(command) = &fix.command {
            page.command(command);
        }
    }
}

fn likely_cause<'a>(checked: &'a Checked<'_>) -> Option<&'a Finding> {
    checked.report.findings().iter().find(|finding| finding.likely_cause)
}

fn suspect<'a>(checked: &'a Checked<'_>) -> Option<&'a Fix> {
    let mut fixes = checked.report.findings().iter().flat_map(Finding::advice);
    fixes.find(|fix| fix.remedy == Remedy::Suspect).filter(|_| likely_cause(checked).is_none())
}

/// Adds every finding. If there is a likely cause, other warnings get only their summary, unless
/// `--verbose` is set.
pub(super) fn add_all(page: &mut Page, checked: &Checked<'_>) {
    let is_focused = !checked.verbose && likely_cause(checked).is_some();
    let already_shown = [checked.first_steps(), Vec::from_iter(suspect(checked))];
    let is_already_shown = |fix: &Fix| {
        already_shown
            .iter()
            .flatten()
            .any(|other| other.text == fix.text && other.command == fix.command)
    };
    let mut has_hidden_fixes = false;
    for finding in checked.report.findings() {
        // The opening already shows the likely cause's summary, so its first line of evidence is
        // shown here instead.
        let is_in_the_opening = likely_cause(checked).is_some_and(|cause| ptr::eq(cause, finding));
        // The summary of a job's fault is the report's first sentence, and is too long to repeat.
        let is_the_headline = checked.report.job.is_some()
            && finding.severity == Severity::Fault
            && finding.pairs.is_empty();
        let (first, evidence) = match finding.evidence.split_first() {
            Some((first, rest)) if is_in_the_opening => (first.as_str(), rest),
            _ if is_the_headline => ("see above.", &finding.evidence[..]),
            _ => (finding.summary.as_str(), &finding.evidence[..]),
        };
        page.gap().lead(heading(checked, finding, is_in_the_opening), first);
        if is_focused && !finding.likely_cause && finding.severity != Severity::Fault {
            has_hidden_fixes |= !finding.advice.is_empty();
            continue;
        }
        let is_shown = |fix: &&Fix| fix.remedy != Remedy::NowWithCare || checked.verbose;
        has_hidden_fixes |= finding.advice.iter().any(|fix| !is_shown(&fix));
        add_details(
            page,
            evidence,
            finding.advice.iter().filter(is_shown).filter(|fix| !is_already_shown(fix)),
        );
    }
    if has_hidden_fixes {
        page.text(Tone::Faint.of("`--verbose` shows more fixes."));
    }
}

/// Adds the evidence and the fixes below a finding.
pub(crate) fn add_details<'a>(
    page: &mut Page,
    evidence: &[String],
    fixes: impl Iterator<Item = &'a Fix>,
) {
    for sentence in evidence {
        page.item("", sentence);
    }
    for fix in fixes {
        page.item(Tone::Strong.of(title(fix.remedy)), &fix.text);
        if let Some(command) = &fix.command {
            page.command(command);
        }
    }
}

fn heading(checked: &Checked<'_>, finding: &Finding, is_in_the_opening: bool) -> Span {
    let tone = match finding.severity {
        Severity::Fault => Tone::Bad,
        Severity::Warning => Tone::Caution,
        Severity::Note => Tone::Strong,
    };

    let allowed = if checked.policy.allows(finding) { " (allowed)" } else { "" };
    let likely = match (finding.likely_cause, is_in_the_opening) {
        (true, true) => ", the likely cause",
        (true, false) => ", another likely cause",
        (false, _) => "",
    };
    tone.of(format!("{} {}{likely}{allowed}:", finding.severity, finding.code()))
}

fn title(remedy: Remedy) -> &'static str {
    match remedy {
        Remedy::First => "First:",
        Remedy::Lasting => "Fix:",
        Remedy::Now | Remedy::NowWithCare => "Temporary fix:",
        Remedy::Workaround => "Workaround:",
        Remedy::Suspect => "Where to look:",
        Remedy::Next => "Next:",
    }
}
