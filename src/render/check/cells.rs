//! The matrix of a check: each pair's label, rank and verdict.

use itertools::Itertools;

use crate::answers::check::{Pair, Report, Verdict};
use crate::render::page::briefly;
use crate::render::{Page, Span, Tone};
use crate::snapshot::P2pStatus;
use crate::util::words;

/// Each verdict as a cell shows it, and what that means.
const VERDICTS: [(Verdict, &str, Tone, &str); 6] = [
    (Verdict::Ok, "ok", Tone::Good, "all data arrived"),
    (Verdict::Broken, "BAD", Tone::Bad, "wrong data"),
    (Verdict::Hang, "HANG", Tone::Bad, "no answer"),
    (Verdict::Error, "ERR", Tone::Bad, "a call failed"),
    (Verdict::Unsupported, "no", Tone::Plain, "no peer access, and so no rank"),
    (Verdict::Untested, "?", Tone::Caution, "untested"),
];

/// The most GPUs whose cells fit a screen with all three parts.
const WHOLE_CELLS: usize = 8;

/// One part of a cell: its heading, its text, and how to say that every pair has that.
struct Part {
    heading: &'static str,
    text: fn(&Pair) -> String,
    for_all: fn(&Pair) -> String,
}

const PARTS: [Part; 3] = [
    Part { heading: "label", text: label, for_all: |pair| format!("the label {}", label(pair)) },
    Part {
        heading: "CUDA's rank (0 is best)",
        text: |pair| pair.rank().map_or("-".into(), |rank| rank.to_string()),
        for_all: |pair| pair.rank().map_or("no rank".into(), |rank| format!("CUDA's rank {rank}")),
    },
    Part {
        heading: "verdict",
        text: |pair| look(pair).0.into(),
        for_all: |pair| format!("the verdict {}", pair.verdict()),
    },
];

/// What all cells share is said once, if that spares the matrix or lets it fit.
pub(super) fn add(page: &mut Page, report: &Report, verbose: bool) {
    let (pairs, gpus) = (report.pairs(), report.controls.len());
    let (mut shared, mut shown): (Vec<&Part>, Vec<&Part>) =
        PARTS.iter().partition(|part| pairs.iter().map(part.text).all_equal());
    let is_worth_it = if shown.is_empty() { gpus > 2 } else { gpus > WHOLE_CELLS };
    if verbose || !is_worth_it {
        (shared, shown) = (Vec::new(), PARTS.iter().collect());
    }
    if !shared.is_empty() {
        let all = words::gpus(report.controls.iter().map(|control| control.gpu.number));
        let parts = words::list(shared.iter().map(|part| (part.for_all)(&pairs[0])));
        page.text(format!("Every pair of {all} has {parts}.")).gap();
    }
    if shown.is_empty() {
        return;
    }

    let cell = |pair: &Pair| look(pair).1.of(shown.iter().map(|part| (part.text)(pair)).join("/"));
    grid(page, report, "", cell, Vec::new());
    let mut key =
        format!("Row accesses column: {}.", shown.iter().map(|part| part.heading).join("/"));
    if shown.iter().any(|part| part.heading == "verdict") {
        let used = VERDICTS.iter().filter(|(verdict, ..)| report.count(*verdict) > 0);
        key += &format!(
            " {}.",
            used.map(|(_, short, _, meaning)| format!("{short} = {meaning}")).join("; ")
        );
    }
    page.gap().text(Tone::Faint.of(key));
}

/// Without CUDA there are neither ranks nor verdicts, but there may be NVML's peer status.
pub(super) fn add_labels(page: &mut Page, report: &Report) {
    let is_refused = |pair: &Pair| pair.status.get().is_some_and(P2pStatus::is_refusal);
    let cell = |pair: &Pair| match (is_refused(pair), pair.is_nvlink()) {
        (true, true) => Tone::Bad.of(label(pair) + "/no"),
        (true, false) => Tone::Plain.of(label(pair) + "/no"),
        (false, _) => Tone::of_label(pair.label()).of(label(pair)),
    };
    grid(page, report, "", cell, Vec::new());
    if report.pairs().iter().any(is_refused) {
        page.gap().text(Tone::Faint.of("Row accesses column. no = NVML refuses peer access."));
    }
}

/// A matrix with a cell for each pair, and some rows below it.
pub(super) fn grid(
    page: &mut Page,
    report: &Report,
    corner: &str,
    cell: impl Fn(&Pair) -> Span,
    below: Vec<Vec<Span>>,
) {
    let gpus = || report.controls.iter().map(|control| control.gpu.to_string());
    let heading = [corner.into()].into_iter().chain(gpus()).collect_vec();
    let rows = gpus().zip(report.pairs().chunks(report.controls.len() - 1)).enumerate();
    let rows = rows.map(|(index, (name, pairs))| {
        let mut row =
            [Tone::Strong.of(name)].into_iter().chain(pairs.iter().map(&cell)).collect_vec();
        row.insert(index + 1, Tone::Faint.of("X"));
        row
    });
    page.grid(&heading, rows.chain(below));
}

fn label(pair: &Pair) -> String {
    pair.labels.map_or("?".into(), |all| briefly(all.iter()))
}

fn look(pair: &Pair) -> (&'static str, Tone) {
    let row = VERDICTS.iter().find(|row| row.0 == pair.verdict());
    row.map_or(("?", Tone::Caution), |&(_, short, tone, _)| (short, tone))
}
