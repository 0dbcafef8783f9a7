//! The report of `topo check` on a fleet, for programs.

use std::cmp::Reverse;
use std::collections::HashMap;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::answers::check::{Code, Finding, Standing};
use crate::answers::fleet::{NodeId, Survey};
use crate::render::pages::junit::{self, Entry, Grade};
use crate::render::pages::monitor::exposition::{Exposition, seconds};
use crate::render::pages::{monitor, roster};
use crate::render::report;
use crate::util::json::Object;
use crate::util::words;

pub(super) fn json(survey: &Survey) -> Object {
    let (roster, summary) = (&survey.roster, &survey.summary);
    let verdicts = Standing::ALL.iter().map(|&standing| {
        (standing.to_string(), roster.names(survey.nodes(standing)).collect_vec())
    });
    // A fleet's finding has the same fields as a node's, filled in from the first node that has it.
    let finding = |example: &Finding, nodes: &[NodeId], places: Vec<Value>| {
        let mut value = report::finding(example, &survey.policy);
        value["fails"] = survey.policy.objects_to(example).into();
        value["nodes"] = roster.names(nodes).collect();
        value["hosts"] = nodes.iter().map(|&node| roster.host(node)).collect();
        value["places"] = places.into();
        value
    };
    let of_nodes = survey.findings().map(|concerned| {
        let places = concerned.nodes.iter().map(|(devices, nodes)| {
            json!({ "concerns": devices, "nodes": roster.names(nodes).collect_vec() })
        });
        finding(&concerned.example, &concerned.all(), places.collect())
    });
    let findings = survey.miscount.iter().map(|one| finding(one, &[], Vec::new())).chain(of_nodes);
    let gaps = summary.unknowns.iter().filter(|((Reverse(incomplete), _), _)| *incomplete);
    let gaps = gaps.map(|((_, topic), concerned)| {
        json!({ "topic": topic, "nodes": roster.names(&concerned.all()).collect_vec() })
    });
    let oldest = summary.oldest.map(|(time, node)| {
        let taken = humantime::format_rfc3339_seconds(time).to_string();
        json!({ "node": roster.name(node), "taken": taken })
    });
    let domains = summary.domains.iter().filter(|(domain, _)| domain.can_span_nodes()).map(
        |(domain, members)| {
            json!({ "cluster": domain.cluster, "clique": domain.clique, "gpus": members.gpus,
            "nodes": roster.names(&members.nodes).collect_vec() })
        },
    );
    Object::default()
        .with("summary", survey.summary())
        .with("verdict", survey.worst().to_string())
        .with_map("nodes", verdicts)
        .with_list("findings", findings)
        .with_list("gaps", gaps)
        .with_list("domains", domains)
        .with_list("clusters", super::cluster::json(survey))
        .with_list("rates", super::ranking::json(survey))
        .with_list("other_runs", roster.names(&survey.stale))
        .with_list("unreadable", roster::unreadable_json(roster))
        .with("oldest", oldest)
}

pub(super) fn junit(survey: &Survey) -> String {
    let mut remarks: HashMap<NodeId, Vec<String>> = HashMap::new();
    for concerned in survey.findings() {
        for (devices, nodes) in &concerned.nodes {
            let remark =
                format!("{} {} {devices}", concerned.example.severity, concerned.example.code());
            for &node in nodes {
                remarks.entry(node).or_default().push(remark.trim_end().into());
            }
        }
    }
    let mut cases = Vec::new();
    for standing in Standing::ALL.into_iter().filter(|&any| any != Standing::NotChecked) {
        for &node in survey.nodes(standing) {
            let grade = match standing {
                Standing::Failed => Grade::Failed,
                Standing::Passed => Grade::Passed,
                _ => Grade::Skipped,
            };
            let remarks = remarks.get(&node).into_iter().flatten().cloned();
            let message = [standing.to_string()].into_iter().chain(remarks).join("; ");
            cases.push(Entry { name: survey.roster.name(node), grade, message });
        }
    }
    for finding in survey.miscount.iter().filter(|finding| survey.policy.objects_to(finding)) {
        cases.push(Entry {
            name: "the fleet".into(),
            grade: Grade::Failed,
            message: finding.summary.clone(),
        });
    }
    cases.extend(roster::unreadable_cases(&survey.roster));
    junit::report("topo check", [("nodes", cases)])
}

pub(super) fn line(survey: &Survey) -> String {
    let some = |nodes: &[NodeId]| words::some(survey.roster.names(nodes), 3);
    let head = match (survey.worst(), survey.findings().next()) {
        (Standing::Failed, _) if survey.nodes(Standing::Failed).is_empty() => {
            Code::NotAsExpected.name().into()
        }
        (Standing::Failed, Some(worst)) => {
            format!("{} on {}", worst.example.code(), some(&worst.all()))
        }
        (Standing::Passed, _) => Standing::Passed.to_string(),
        (worst, _) => format!("{worst} on {}", some(survey.nodes(worst))),
    };
    monitor::line::new(&head, &survey.summary())
}

/// The fleet's metrics. Apart from its bandwidth, a node has its own series only while something is
/// wrong with it.
pub(super) fn metrics(survey: &Survey) -> String {
    let mut out = Exposition::default();
    let verdict = |standing: Standing| ("verdict", standing.to_string());
    out.gauge(
        "topo_fleet_nodes",
        "How many nodes have each verdict.",
        Standing::ALL.map(|any| (vec![verdict(any)], survey.nodes(any).len() as f64)),
    );
    let findings = survey.findings().map(|concerned| {
        let (code, severity) =
            (concerned.example.code().into(), concerned.example.severity.to_string());
        (vec![("code", code), ("severity", severity)], concerned.all().len() as f64)
    });
    out.gauge("topo_fleet_finding_nodes", "How many nodes have each finding.", findings);
    out.single(
        "topo_fleet_nodes_as_expected",
        "0 if --expect nodes=N is not met.",
        Some(f64::from(survey.miscount.is_none())),
    );
    let mut with_problems = Vec::new();
    for standing in [Standing::Failed, Standing::NotChecked, Standing::Incomplete] {
        let names = survey.roster.names(survey.nodes(standing));
        with_problems.extend(names.map(|name| (vec![("node", name), verdict(standing)], 1.0)));
    }
    let help = "1 for each node that failed, is incomplete or could not be read.";
    out.gauge("topo_fleet_node_verdict", help, with_problems);
    super::ranking::metrics(&mut out, survey);
    let oldest = survey.summary.oldest.map(|(time, _)| seconds(time));
    out.single(
        "topo_fleet_oldest_timestamp_seconds",
        "When the oldest snapshot was taken.",
        oldest,
    );
    out.0
}
