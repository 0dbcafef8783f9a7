//! The report of `topo check` for programs: JSON and JUnit.

use serde_json::{Value, json};

use crate::answers::check::{Checked, Control, Finding, Pair, Policy, Report, Verdict};
use crate::render::junit::{self, Entry, Grade};
use crate::render::{key_of, rounded};
use crate::snapshot::{Mechanism, Skip};
use crate::util::json::Object;

pub(crate) fn json(checked: &Checked) -> Object {
    let Checked { report, policy, .. } = checked;
    let shares = report.shares.iter().map(|share| {
        json!({
            "from": key_of(&share.gpu),
            "to": share.peer.as_ref().map_or("host".into(), key_of),
            "way": share.way,
            "alone_gb_per_s": share.alone,
            "together_gb_per_s": share.together,
            "nominal_gb_per_s": rounded(share.nominal),
            "shared_port": share.bottleneck.map(|(port, _)| port),
        })
    });
    Object::default()
        .with("summary", checked.summary())
        .with("live", report.live)
        .with("soak", report.soak)
        .with("complete", report.is_complete())
        .with_map("gpus", report.controls.iter().map(|c| (c.gpu.id, control(c))))
        .with_list("pairs", report.pairs().iter().map(pair))
        .with_list("concurrent", shares)
        .with("nccl", super::nccl::json(&report.nccl))
        .with_list("findings", report.findings().iter().map(|found| finding(found, policy)))
}

fn control(control: &Control) -> Value {
    json!({
        "name": control.gpu.to_string(),
        "description": control.gpu.description,
        "cuda_ordinal": control.ordinal,
        "verdict": control.verdict().to_string(),
        "own": control.own.trial(),
        "host": control.host.trial(),
        "host_node": control.host_node,
        "host_nominal_gb_per_s": rounded(control.nominal),
    })
}

fn pair(pair: &Pair) -> Value {
    let across = Mechanism::ACROSS_PROCESSES.into_iter().filter_map(|mechanism| {
        let trial = pair.results.by(mechanism)?;
        Some((
            mechanism.name(),
            json!({ "verdict": Verdict::of(trial).to_string(), "test": trial }),
        ))
    });
    // The promised names do not tell a copy through the host from the rest of one process.
    let failed = pair.results.failed_mechanisms().into_iter();
    let failed =
        failed.map(|by| if by == Mechanism::ThroughHost { Mechanism::InProcess } else { by });
    json!({
        "from": key_of(pair.from()),
        "to": key_of(pair.to()),
        "label": pair.label().map(|label| label.to_string()),
        "nvml": pair.status,
        "cuda": pair.claim,
        "verdict": pair.verdict().to_string(),
        "test": pair.results.trial(),
        "across_processes": Value::from_iter(across),
        "failed_mechanisms": Vec::from_iter(failed),
        "nominal_gb_per_s": rounded(pair.nominal),
    })
}

fn finding(finding: &Finding, policy: &Policy) -> Value {
    let advice = finding.advice.iter();
    let advice = advice.map(|advice| json!({ "kind": advice.remedy.name(), "text": advice.text, "command": advice.command }));
    json!({
        "code": finding.code(),
        "severity": finding.severity.to_string(),
        "likely_cause": finding.likely_cause,
        "allowed": policy.allows(finding),
        "summary": finding.summary,
        "devices": finding.devices,
        "ports": finding.ports,
        "pairs": finding.pairs,
        "evidence": finding.evidence,
        "advice": advice.collect::<Value>(),
    })
}

pub(crate) fn junit(report: &Report, policy: &Policy) -> String {
    // A fault that was allowed must not fail the job through its pair.
    let excused = |concerns: &dyn Fn(&Finding) -> bool| !report.objections(policy).any(concerns);
    let case = |name: String, verdict: Verdict, excused: bool, detail: String| -> Entry {
        let grade = match verdict {
            Verdict::Ok => Grade::Passed,
            _ if verdict.is_fault() && !excused => Grade::Failed,
            _ => Grade::Skipped,
        };
        Entry { name, grade, message: format!("{verdict}{detail}") }
    };
    let controls = report.controls.iter().map(|control| {
        let excused = excused(&|finding| finding.devices.contains(&control.gpu.id));
        case(control.gpu.to_string(), control.verdict(), excused, reason(control.skip()))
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
            ("gpus", controls.collect()),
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
    let failed = ways.map(|(way, _)| way.to_string()).chain(across.map(|by| by.name().into()));
    match crate::util::words::list(failed) {
        failed if failed.is_empty() => reason(pair.results.skip()),
        failed => format!(" in {failed}"),
    }
}
