//! What a test of a cluster measured. Its findings stand with the others.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::answers::fleet::Survey;
use crate::render::pages::{Page, Tone, roster};
use crate::util::words;

pub(super) fn add(page: &mut Page, survey: &Survey) {
    for outcome in &survey.clusters {
        page.gap();
        if let Some((nodes, rate)) = outcome.together() {
            let rate = rate
                .map(|rate| format!(", with a bus bandwidth of {rate:.1} GB/s"))
                .unwrap_or_default();
            page.text(format!("NCCL passed among {} at once{rate}.", words::count(nodes, "node")))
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
            page.list(&["GB/s between nodes", "Pairs", "Least", "Median", "Most", "By"], rows);
        }
    }
    if !survey.stale.is_empty() {
        page.gap().lead(
            Tone::Strong.of("Left out, as files of another run:"),
            roster::some(&survey.roster, &survey.stale),
        );
    }
}

pub(super) fn json(survey: &Survey) -> impl Iterator<Item = Value> {
    survey.clusters.iter().map(|outcome| {
  let rails = outcome.rates().into_iter().map(|((rail, carrier), rates)| {
   let figures = [("least", rates.first()), ("median", rates.get(rates.len() / 2)), ("most", rates.last())];
   json!({ "rail": rail, "carrier": carrier, "pairs": rates.len(), "gb_per_s": BTreeMap::from(figures) })
  });
  let together = outcome.together().map(|(nodes, rate)| json!({ "nodes": nodes, "bus_gb_per_s": rate }));
  json!({ "together": together, "rails": rails.collect_vec() })
 })
}
