//! The report of `topo check` as JUnit.

use crate::answers::check::{Finding, Pair, Policy, Report, Verdict};
use crate::render::pages::junit::{self, Entry, Grade};
use crate::snapshot::{Mechanism, Skip};

pub(super) fn of(report: &Report, policy: &Policy) -> String {
    // If `--allow` covers a fault, the test cases of its GPUs and pairs must not fail the CI job.
    let excused = |concerns: &dyn Fn(&Finding) -> bool| !report.objections(policy).any(concerns);
    let case = |name: String, verdict: Verdict, excused: bool, detail: String| -> Entry {
        let grade = match verdict {
            Verdict::Ok => Grade::Passed,
            _ if verdict.is_fault() && !excused => Grade::Failed,
            _ => Grade::Skipped,
        };
        Entry { name, grade, message: format!("{verdict}{detail}") }
    };
    let self_tests = report.self_tests.iter().map(|self_test| {
        let excused = excused(&|finding| finding.devices.contains(&self_test.gpu.id));
        case(self_test.gpu.to_string(), self_test.verdict(), excused, reason(self_test.skip()))
    });
    let pairs = report.pairs().iter().map(|pair| {
        let excused = excused(&|finding| finding.pairs.contains(&pair.ids()));
        case(format!("{} to {}", pair.from(), pair.to()), pair.verdict(), excused, detail(pair))
    });
    let findings = report.findings().iter().map(|finding| Entry {
        name: format!("{} {}", finding.severity, finding.code()),
        grade: if policy.objects_to(finding) { Grade::Failed } else { Grade::Passed },
        message: [&finding.summary]
            .into_iter()
            .chain(&finding.evidence)
            .cloned()
            .collect::<Vec<_>>()
            .join(" "),
    });
    junit::report(
        "topo check",
        [
            ("gpus", self_tests.collect()),
            ("pairs", pairs.collect()),
            ("findings", findings.collect()),
        ],
    )
}

fn reason(skip: Option<&Skip>) -> String {
    skip.map(|skip| format!(": {}", skip.detail)).unwrap_or_default()
}

fn detail(pair: &Pair) -> String {
    let ways = pair.results.trial().ways.iter().filter(|(_, attempt)| !attempt.passed());
    let across = pair
        .results
        .failed_mechanisms()
        .into_iter()
        .filter(|by| Mechanism::ACROSS_PROCESSES.contains(by));
    let failed = ways.map(|(way, _)| way.to_string()).chain(across.map(|by| by.into_str().into()));
    match crate::util::words::list(failed) {
        failed if failed.is_empty() => reason(pair.results.skip()),
        failed => format!(" in {failed}"),
    }
}
