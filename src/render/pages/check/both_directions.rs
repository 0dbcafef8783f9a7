//! The table of `--concurrent` for both directions at once.

use crate::answers::check::Report;
use crate::render::pages::{Page, Span, Tone};
use crate::snapshot::{Trial, Way};

pub(super) fn add(page: &mut Page, report: &Report) {
    let mut rows = Vec::new();
    for self_test in &report.self_tests {
        let host = self_test.host.trial();
        let directions = [(host, Way::CopyWrite), (host, Way::CopyRead)];
        rows.extend(row(format!("{} and host", self_test.gpu), directions));
    }
    let timed =
        || report.pairs().iter().filter(|pair| !pair.results.trial().both_directions.is_empty());
    for out in timed().filter(|pair| pair.from().number < pair.to().number) {
        let (from, to) = out.ids();
        if let Some(back) = timed().find(|pair| pair.ids() == (to, from)) {
            let directions =
                [(out.results.trial(), Way::CopyWrite), (back.results.trial(), Way::CopyWrite)];
            rows.extend(row(format!("{} and {}", out.from(), out.to()), directions));
        }
    }
    if !rows.is_empty() {
        page.gap().list(
            &["GB/s, both directions", "Out", "Back", "Sum", "Sum when run separately"],
            rows,
        );
    }
}

/// Returns `None` unless both directions were measured.
fn row(name: String, directions: [(&Trial, Way); 2]) -> Option<Vec<Span>> {
    let [out, back] = directions.map(|(trial, way)| trial.both_directions.get(&way)?.gb_per_s);
    let alone = directions.iter().map(|(trial, way)| trial.ways.get(way)?.gb_per_s);
    let rates = [out?, back?, out? + back?, alone.sum::<Option<f64>>()?];
    let figures = rates.map(|rate| format!("{rate:.1}").into());
    Some([Tone::Strong.of(name)].into_iter().chain(figures).collect())
}
