//! The nodes of a fleet by their bus bandwidth.

use serde_json::{Value, json};

use crate::answers::fleet::Survey;
use crate::render::pages::monitor::exposition::Exposition;
use crate::render::pages::{Page, Tone};
use crate::util::words;

pub(super) fn add(page: &mut Page, survey: &Survey) {
    const SLOWEST: usize = 5;
    let places = survey.summary.ranking.places();
    if places.len() < 2 {
        return;
    }
    let shown = if survey.verbose { places.len() } else { SLOWEST.min(places.len()) };
    let text = format!(
        "the slowest of {} is {}.",
        words::count(places.len(), "node"),
        survey.roster.name(places[0].node)
    );
    page.gap().lead(Tone::Strong.of("NCCL within each node:"), text);
    let rows = places.iter().take(shown).map(|place| {
        let tone = if place.is_slow() { Tone::Caution } else { Tone::Plain };
        let cells = [
            survey.roster.name(place.node),
            format!("{:.1}", place.gb_per_s),
            format!("{:.1}", place.median),
            format!("{:.0}%", 100.0 * place.share()),
        ];
        cells.into_iter().map(|cell| tone.of(cell)).collect()
    });
    page.list(&["Node", "Bus GB/s", "Median of similar nodes", "% of median"], rows);
}

pub(super) fn json(survey: &Survey) -> impl Iterator<Item = Value> {
    survey.summary.ranking.places().into_iter().map(|place| {
        json!({
            "node": survey.roster.name(place.node),
            "bus_gb_per_s": place.gb_per_s,
            "median_gb_per_s": place.median,
            "slow": place.is_slow(),
        })
    })
}

pub(super) fn metrics(out: &mut Exposition, survey: &Survey) {
    let places = survey.summary.ranking.places().into_iter();
    let rates = places.map(|place| {
        (vec![("node", survey.roster.name(place.node))], (place.gb_per_s * 1e9).round())
    });
    out.gauge(
        "topo_fleet_nccl_bus_bytes_per_second",
        "The bus bandwidth of an all-reduce within each node.",
        rates,
    );
    let rates = survey.clusters.iter().flat_map(|test| super::cluster::ranked(survey, test));
    let rates = rates.map(|(node, rate)| (vec![("node", node)], (rate * 1e9).round()));
    out.gauge(
        "topo_fleet_network_bytes_per_second",
        "Each node's bandwidth in its fastest test with another node, summed over its NICs.",
        rates,
    );
}
