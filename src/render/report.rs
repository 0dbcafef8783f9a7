//! The report of `topo check` as JSON.

use serde_json::{Value, json};

use crate::answers::check::{
    BusRate, Finding, NcclForecast, Pair, Policy, Report, Results, SelfTest, Standing, Verdict,
};
use crate::answers::nccl::{Change, NcclTest, VLLM_FLAG};
use crate::render::{finished_json, key_of, rounded};
use crate::snapshot::{Fact, Mechanism, Run};
use crate::util::json::Object;

impl Report {
    /// The JSON of `topo check --format json`, whose fields are a stable interface.
    ///
    /// ```
    /// use gpu_topo::{Report, Snapshot, Topology};
    ///
    /// let snapshot = Snapshot::example("seven-gpu-acs")?;
    /// assert!(Report::new(&Topology::new(&snapshot)?).to_json().contains(r#""verdict": "failed""#));
    /// # Ok::<(), gpu_topo::Error>(())
    /// ```
    pub fn to_json(&self) -> String {
        finished_json(json(self, &Policy::default()), self.modelled, &self.unknowns)
    }
}

pub(super) fn json(report: &Report, policy: &Policy) -> Object {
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
        .with("summary", crate::answers::check::summary::of(report, policy))
        .with("host", &report.host)
        .with("taken", &report.taken)
        .with("driver", &report.driver)
        .with("live", report.live)
        .with("soak", report.soak)
        .with("complete", report.is_complete())
        .with_map("gpus", report.self_tests.iter().map(|c| (c.gpu.id, self_test(c))))
        .with_list("pairs", report.pairs().iter().map(pair))
        .with_list("concurrent", shares)
        .with("nccl", nccl(&report.nccl))
        .with("job", &report.job)
        .with_list("rates", report.rates.iter().map(rate))
        .with("nccl_test", nccl_test(&report.nccl_test))
        .with_list("findings", report.findings().iter().map(|found| finding(found, policy)))
        .with("verdict", Standing::of(report, policy).to_string())
}

pub(super) fn nccl_test(test: &Fact<NcclTest>) -> Fact<Value> {
    let run = |run: &Run| {
        json!({
            "setting": run.setting,
            "step": run.most_informative_ranks().next().and_then(|rank| rank.step),
            "ending": run.ending(),
            "said": Vec::from_iter(run.log_lines().map(|line| &line.text)),
            "connections": Vec::from_iter(run.connections()),
            "bus_gb_per_s": run.bus_gb_per_s(),
        })
    };
    test.as_ref().map(|test| {
        let gpus = test.runs.iter().take(1).flat_map(|run| &run.ranks).map(|rank| rank.gpu);
        let runs = Vec::from_iter(test.runs.iter().map(run));
        json!({ "library": test.library, "ranks": Vec::from_iter(gpus), "runs": runs })
    })
}

fn rate(rate: &BusRate) -> Value {
    json!({
        "collective": rate.timing.collective,
        "ranks": rate.timing.ranks,
        "nodes": rate.timing.nodes,
        "bytes": rate.bytes,
        "bus_gb_per_s": rate.gb_per_s,
        "best_gb_per_s": rate.timing.best().map(|(_, best)| best),
        "expected_gb_per_s": rounded(rate.links.map(|links| links.gb_per_s)),
        "slow": rate.floor.ok().map(|_| rate.is_slow()),
        "not_judged": rate.floor.err(),
        "wrong": rate.timing.wrong,
    })
}

fn self_test(self_test: &SelfTest) -> Value {
    json!({
        "name": self_test.gpu.to_string(),
        "description": self_test.gpu.description,
        "uuid": self_test.gpu.uuid,
        "serial": self_test.serial,
        "health": self_test.health,
        "cuda_ordinal": self_test.ordinal,
        "verdict": self_test.verdict().to_string(),
        "own": self_test.own.trial(),
        "host": self_test.host.trial(),
        "other_programs": imported(&self_test.host), "host_node": self_test.host_node,
        "host_nominal_gb_per_s": rounded(self_test.nominal),
        "link_errors": self_test.link_errors,
    })
}

fn pair(pair: &Pair) -> Value {
    let across = Mechanism::ACROSS_PROCESSES.into_iter().filter_map(|mechanism| {
        let trial = pair.results.by(mechanism)?;
        Some((
            mechanism.into_str(),
            json!({ "verdict": Verdict::of(trial).to_string(), "test": trial }),
        ))
    });

    json!({
        "from": key_of(pair.from()),
        "to": key_of(pair.to()),
        "label": pair.label().map(|label| label.to_string()),
        "nvml": pair.status,
        "cuda": pair.claim,
        "verdict": pair.verdict().to_string(),
        "test": pair.results.trial(),
        "other_programs": imported(&pair.results), "across_processes": Value::from_iter(across),
        "failed_mechanisms": pair.results.failed_mechanisms(),
        "nominal_gb_per_s": rounded(pair.nominal),
        "link_errors": pair.link_errors,
    })
}

fn imported(results: &Results) -> Value {
    let records = results.imported().map(|record| {
        json!({ "program": record.program, "mechanism": record.mechanism, "test": record.outcome })
    });
    records.collect()
}

pub(super) fn finding(finding: &Finding, policy: &Policy) -> Value {
    let advice = finding.advice.iter();
    let advice = advice.map(|advice| {
        json!({ "kind": advice.remedy.name(), "text": advice.text, "command": advice.command })
    });
    json!({
        "code": finding.code(),
        "severity": finding.severity.to_string(),
        "likely_cause": finding.likely_cause,
        "allowed": policy.allows(finding),
        "summary": finding.summary,
        "devices": finding.devices,
        "hosts": finding.hosts,
        "ranks": finding.ranks,
        "ports": finding.ports,
        "pairs": finding.pairs,
        "to_host": finding.to_host,
        "evidence": finding.evidence,
        "advice": advice.collect::<Value>(),
    })
}

fn nccl(forecast: &NcclForecast) -> Value {
    json!({
        "summary": forecast.summary(),
        "set": forecast.needed.as_ref().map(Change::setting),
        "to_measure": forecast.to_measure.as_ref().map(Change::setting),
        "vllm_flag": forecast.breaks_vllm.then_some(VLLM_FLAG),
    })
}
