//! The report of `topo check` for programs: JSON and JUnit.

use serde_json::{Value, json};

use super::trial_json;
use crate::answers::check::{Checked, Control, Finding, Pair, Policy, Report, Verdict};
use crate::render::junit::{self, Case, Grade};
use crate::render::{key_of, rounded};
use crate::snapshot::{Mechanism, Skip};
use crate::util::json::Object;

pub(crate) fn json(checked: &Checked) -> Object {
    let Checked { report, policy, .. } = checked;
    let shares = report.shares.iter().map(|share| {
        json!({
            "from": key_of(&share.gpu),
            "to": share.peer.as_ref().map_or("host".into(), key_of),
            "way": trial_json::way(share.way),
            "alone_gb_per_s": share.alone,
            "together_gb_per_s": share.together,
            "nominal_gb_per_s": rounded(share.nominal),
            "shared_port": share.bottleneck.map(|(port, _)| port),
        })
    });
    Object::default()
        .with("summary", checked.summary())
        .with("live", report.live)
        .with("soak", report.soak.map(trial_json::soak_time))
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
        "own": trial_json::trial(&control.trials.own),
        "host": trial_json::trial(&control.trials.host),
        "host_node": control.trials.host_node,
        "host_nominal_gb_per_s": rounded(control.nominal),
    })
}

fn pair(pair: &Pair) -> Value {
    json!({
        "from": key_of(pair.from()),
        "to": key_of(pair.to()),
        "label": pair.label().map(|label| label.to_string()),
        "nvml": pair.status,
        "cuda": pair.claim,
        "verdict": pair.verdict().to_string(),
        "test": trial_json::trial(&pair.trial),
        "across_processes": trial_json::across_processes(pair),
        "failed_mechanisms": pair.failed_mechanisms().into_iter().map(Mechanism::name).collect::<Value>(),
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
    let case = |name: String, verdict: Verdict, excused: bool, detail: String| -> Case {
        let grade = match verdict {
            Verdict::Ok => Grade::Passed,
            _ if verdict.is_fault() && !excused => Grade::Failed,
            _ => Grade::Skipped,
        };
        Case { name, grade, message: format!("{verdict}{detail}") }
    };
    let controls = report.controls.iter().map(|control| {
        let excused = excused(&|finding| finding.devices.contains(&control.gpu.id));
        case(control.gpu.to_string(), control.verdict(), excused, reason(control.trials.skip()))
    });
    let pairs = report.pairs().iter().map(|pair| {
        let excused = excused(&|finding| finding.pairs.contains(&pair.ids()));
        case(format!("{} to {}", pair.from(), pair.to()), pair.verdict(), excused, detail(pair))
    });
    let findings = report.findings().iter().map(|finding| Case {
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
    let ways = pair.trial.ways.iter().filter(|(_, attempt)| !attempt.passed());
    let across = pair.failed_mechanisms().into_iter().filter(|&by| by != Mechanism::InProcess);
    let failed = ways.map(|(way, _)| way.to_string()).chain(across.map(|by| by.name().into()));
    match crate::util::words::list(failed) {
        failed if failed.is_empty() => reason(pair.skip()),
        failed => format!(" in {failed}"),
    }
}
