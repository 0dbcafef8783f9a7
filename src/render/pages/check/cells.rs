//! The matrix of a check: each pair's label, performance rank and verdict.

use itertools::Itertools;

use crate::answers::check::{Pair, Report, Verdict};
use crate::render::pages::page::briefly;
use crate::render::pages::{Page, Span, Tone};
use crate::snapshot::Label;
use crate::util::words;

/// Each verdict as a cell shows it, and what that means.
const VERDICTS: [(Verdict, &str, Tone, &str); 6] = [
    (Verdict::Ok, "ok", Tone::Good, "all data arrived"),
    (Verdict::Broken, "BAD", Tone::Bad, "wrong data"),
    (Verdict::Hang, "HANG", Tone::Bad, "the test timed out"),
    (Verdict::Error, "ERR", Tone::Bad, "a CUDA call or the test process failed"),
    (Verdict::Unsupported, "no", Tone::Plain, "no peer access"),
    (Verdict::Untested, "?", Tone::Caution, "not tested"),
];

/// With more GPUs than this, a part that is equal in all cells is stated once above the matrix,
/// even if other parts differ.
const MAX_GPUS_WITH_FULL_CELLS: usize = 8;

/// One part of a cell.
struct Part {
    heading: &'static str,
    /// The part's text for a pair, or `None` if nothing useful is known.
    text: fn(&Pair, &Report) -> Option<String>,
    /// The phrase to use when all pairs have the same value as this pair.
    for_all: fn(&Pair) -> String,
}

const LABEL: Part = Part {
    heading: "label",
    text: |pair, _| {
        pair.labels
            .filter(|all| (all.closest, all.farthest) != (Label::Pix, Label::Sys))
            .map(|_| label(pair))
    },
    for_all: |pair| format!("the label {}", label(pair)),
};

const PERFORMANCE_RANK: Part = Part {
    heading: "CUDA's performance rank (0 is best)",
    text: |pair, _| pair.rank().map(|rank| rank.to_string()),
    for_all: |pair| format!("CUDA's performance rank {}", pair.rank().unwrap_or_default()),
};

const VERDICT: Part = Part {
    heading: "test result",
    text: |pair, report| {
        (report.live || verdict(pair) != Verdict::Untested).then(|| look(pair).0.into())
    },
    for_all: |pair| match verdict(pair) {
        Verdict::Unsupported => "no peer access".into(),
        verdict => format!("the verdict {verdict}"),
    },
};

/// Adds the matrix. Unless `verbose` is set, a value that all cells share is stated only once.
pub(super) fn add(page: &mut Page, report: &Report, verbose: bool) {
    let (pairs, gpus) = (report.pairs(), report.self_tests.len());
    let texts = |part: &Part| {
        let text = part.text;
        pairs.iter().map(move |pair| text(pair, report))
    };
    let mut shown = vec![&LABEL, &PERFORMANCE_RANK, &VERDICT];
    shown.retain(|part| texts(part).any(|text| text.is_some()));

    let is_uniform = shown.iter().all(|part| texts(part).all_equal());
    if !verbose && (is_uniform || gpus > MAX_GPUS_WITH_FULL_CELLS) {
        let shared = shown.extract_if(.., |part| texts(part).all_equal());
        let parts = words::list(shared.map(|part| (part.for_all)(&pairs[0])));
        let all = words::gpus(report.self_tests.iter().map(|self_test| self_test.gpu.number));
        if !parts.is_empty() {
            let which = if gpus == 2 { "The pair" } else { "Every pair of" };
            page.text(format!("{which} {all} has {parts}.")).gap();
        }
    }
    let mut common_rank = String::new();
    if let Ok(rank) = pairs.iter().filter_map(Pair::rank).all_equal_value()
        && !verbose
    {
        shown.retain(|part| part.heading != PERFORMANCE_RANK.heading);
        common_rank = format!(" CUDA's performance rank is {rank} for every pair that has one.");
    }
    if shown.is_empty() {
        return;
    }

    let cell = |pair: &Pair| {
        let text = shown.iter().filter_map(|part| (part.text)(pair, report)).join("/");
        let tone = if (VERDICT.text)(pair, report).is_some() {
            look(pair).1
        } else {
            Tone::of_label(pair.label())
        };
        tone.of(if text.is_empty() { "?" } else { &text })
    };
    grid(page, report, "", cell, Vec::new());
    if let [only] = shown[..]
        && only.heading == LABEL.heading
    {
        if !common_rank.is_empty() {
            page.gap().text(Tone::Faint.of(common_rank));
        }
        return;
    }
    let mut key = format!(
        "The GPU of each row accesses the GPU of each column. A cell shows: {}.",
        shown.iter().map(|part| part.heading).join(" / ")
    );
    if shown.iter().any(|part| part.heading == VERDICT.heading) {
        let used = VERDICTS
            .iter()
            .filter(|row| texts(&VERDICT).any(|text| text.as_deref() == Some(row.1)));
        key += &format!(
            " {}.",
            used.map(|(_, short, _, meaning)| format!("{short} = {meaning}")).join("; ")
        );
    }
    page.gap().text(Tone::Faint.of(key + &common_rank));
}

/// If a pair was not tested and CUDA was not asked, NVML's refusal counts as "no peer access".
fn verdict(pair: &Pair) -> Verdict {
    if pair.verdict() == Verdict::Untested && pair.claim.known().is_none() && pair.is_refused() {
        Verdict::Unsupported
    } else {
        pair.verdict()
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
    let gpus = || report.self_tests.iter().map(|self_test| self_test.gpu.to_string());
    let heading = [corner.into()].into_iter().chain(gpus()).collect_vec();
    let rows = gpus().zip(report.pairs().chunks(report.self_tests.len() - 1)).enumerate();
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
    let row = VERDICTS.iter().find(|row| row.0 == verdict(pair));
    row.map_or(("?", Tone::Caution), |&(_, short, tone, _)| (short, tone))
}
