//! The measurements of a cluster test. Its findings are shown with the fleet's other findings.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::answers::fleet::{ClusterTest, Survey};
use crate::answers::nccl::setting;
use crate::render::pages::{Page, Tone, roster};
use crate::util::words;

pub(super) fn add(page: &mut Page, survey: &Survey) {
    for outcome in &survey.clusters {
        page.gap();
        if let Some(workaround) = outcome.workaround() {
            page.lead(
                Tone::Strong.of("NCCL passed among all nodes only with this setting:"),
                setting::cost(workaround).trim(),
            );
            page.command(setting::command(workaround)).gap();
        } else if let Some((nodes, rate)) = outcome.together() {
            let rate = match (outcome.rate(), rate) {
                (Some(rate), _) => format!(". {}", rate.judged_in_words()),
                (None, Some(rate)) => format!(", with a bus bandwidth of {rate:.1} GB/s."),
                (None, None) => ".".into(),
            };
            page.text(format!("NCCL passed among {} at once{rate}", words::count(nodes, "node")))
                .gap();
        }
        if let [(slowest, least), .., _] = &ranked(survey, outcome)[..] {
            let rates = ranked(survey, outcome);
            let median = rates[rates.len() / 2].1;
            page.text(format!(
                "Each node was rated by its fastest test with another node, summed over all its \
                 NICs. The median was {median:.1} GB/s. The slowest node was {slowest}, with \
                 {least:.1} GB/s."
            ))
            .gap();
        }
        let rows = outcome
            .rates()
            .into_iter()
            .filter(|(_, rates)| !rates.is_empty())
            .map(|((rail, carrier), rates)| {
                let figures = [0, rates.len() / 2, rates.len() - 1]
                    .map(|at| format!("{:.1}", rates[at]).into());
                let carrier = carrier.map_or("unknown".into(), |carrier| carrier.to_string());
                [Tone::Strong.of(format!("GPU{rail}")), rates.len().to_string().into()]
                    .into_iter()
                    .chain(figures)
                    .chain([carrier.into()])
                    .collect()
            })
            .collect_vec();
        if !rows.is_empty() {
            page.list(&["GB/s between nodes", "Pairs", "Min", "Median", "Max", "Transport"], rows);
        }
    }
    if !survey.stale.is_empty() {
        page.gap().lead(
            Tone::Strong.of("Ignored, because these files are from another run:"),
            roster::some(&survey.roster, &survey.stale),
        );
    }
}

/// Each node's name and its rate to another node, the slowest first.
pub(super) fn ranked(survey: &Survey, test: &ClusterTest) -> Vec<(String, f64)> {
    let rates = test
        .node_rates()
        .into_iter()
        .map(|(node, rate)| (survey.roster.name(test.id(node)), rate.gb_per_s));
    rates.sorted_by(|a, b| a.1.total_cmp(&b.1)).collect()
}

pub(super) fn json(survey: &Survey) -> impl Iterator<Item = Value> {
    survey.clusters.iter().map(|outcome| {
  let rails = outcome.rates().into_iter().map(|((rail, carrier), rates)| {
   let figures = [("least", rates.first()), ("median", rates.get(rates.len() / 2)), ("most", rates.last())];
   json!({ "rail": rail, "carrier": carrier, "pairs": rates.len(), "gb_per_s": BTreeMap::from(figures) })
  });
  let together = outcome.together().map(|(nodes, rate)| json!({ "nodes": nodes, "bus_gb_per_s": rate }));
  let nodes = ranked(survey, outcome).into_iter().map(|(node, rate)| json!({ "node": node, "gb_per_s": rate }));
        json!({ "together": together, "setting": outcome.workaround(), "nodes": nodes.collect_vec(), "rails": rails.collect_vec() })
 })
}
