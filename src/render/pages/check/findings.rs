//! The findings of a check: what to know and do at once, and then each with its evidence.

use std::ptr;

use crate::answers::check::{Checked, Remedy};
use crate::render::pages::{Page, Span, Tone};
use crate::{Finding, Fix, Severity};

/// What follows the verdict.
pub(super) fn add_opening(page: &mut Page, checked: &Checked<'_>) {
    if let Some(cause) = likeliest(checked) {
        page.lead(Tone::Strong.of("Likely cause:"), &cause.summary);
    } else if let Some(suspect) = suspect(checked) {
        page.lead(Tone::Strong.of(title(suspect.remedy)), &suspect.text);
    } else if let Some(suspect) = &checked.report.suspect {
        page.lead(Tone::Strong.of("If a job hangs,"), suspect);
    }
    for (step, fix) in checked.first_aid().into_iter().enumerate() {
        page.lead(Tone::Strong.of(if step == 0 { "Do this now:" } else { "Then:" }), &fix.text);
        if let Some(command) = &fix.command {
            page.command(command);
        }
    }
}

fn likeliest<'a>(checked: &'a Checked<'_>) -> Option<&'a Finding> {
    checked.report.findings().iter().find(|finding| finding.likely_cause)
}

fn suspect<'a>(checked: &'a Checked<'_>) -> Option<&'a Fix> {
    let mut fixes = checked.report.findings().iter().flat_map(Finding::advice);
    fixes.find(|fix| fix.remedy == Remedy::Suspect).filter(|_| likeliest(checked).is_none())
}

/// Beside a likely cause, the other warnings are only named, unless all is asked for.
pub(super) fn add_all(page: &mut Page, checked: &Checked<'_>) {
    let is_focused = !checked.verbose && likeliest(checked).is_some();
    let said = [checked.first_aid(), Vec::from_iter(suspect(checked))];
    let is_said = |fix: &Fix| {
        said.iter().flatten().any(|other| other.text == fix.text && other.command == fix.command)
    };
    let mut is_more = false;
    for finding in checked.report.findings() {
        // The opening has given the likeliest cause's summary, so its evidence takes that place.
        let is_in_the_opening = likeliest(checked).is_some_and(|cause| ptr::eq(cause, finding));
        // A fault of a job is the headline, and too long to say twice.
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
            is_more |= !finding.advice.is_empty();
            continue;
        }
        let is_shown = |fix: &&Fix| fix.remedy != Remedy::Surgery || checked.verbose;
        is_more |= finding.advice.iter().any(|fix| !is_shown(&fix));
        add_details(
            page,
            evidence,
            finding.advice.iter().filter(is_shown).filter(|fix| !is_said(fix)),
        );
    }
    if is_more {
        page.text(Tone::Faint.of("`--verbose` shows more fixes."));
    }
}

/// The lines that stand under a finding.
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
        (true, false) => ", also likely",
        (false, _) => "",
    };
    tone.of(format!("{} {}{likely}{allowed}:", finding.severity, finding.code()))
}

fn title(remedy: Remedy) -> &'static str {
    match remedy {
        Remedy::First => "First:",
        Remedy::Lasting => "Fix:",
        Remedy::Now | Remedy::Surgery => "For now:",
        Remedy::Workaround => "Workaround:",
        Remedy::Suspect => "Where to look:",
        Remedy::Next => "Next:",
    }
}
