//! The tables of `--bandwidth` and `--concurrent`.

use itertools::Itertools;

use super::cells;
use crate::answers::check::{Code, Pair, Report, Share};
use crate::render::pages::{Page, Span, Tone};
use crate::snapshot::{Mechanism, Trial, Way};
use crate::util::words;

/// With more GPUs than this, the rates are shown as a matrix instead of one row for each route,
/// unless `--verbose` is set.
const LISTED_GPUS: usize = 3;

pub(super) fn add(page: &mut Page, report: &Report, verbose: bool) {
    let has_pairs = report.pairs().iter().any(|pair| best(pair.results.trial()).is_some());
    if verbose || report.self_tests.len() <= LISTED_GPUS || !has_pairs {
        add_rows(page, report);
    } else {
        add_matrix(page, report);
        add_share_ranges(page, report);
    }
}

fn best(trial: &Trial) -> Option<f64> {
    trial.ways.values().filter_map(|attempt| attempt.gb_per_s).reduce(f64::max)
}

/// Adds a matrix with the best rate of each route. Routes that `slow-pair` names are marked.
fn add_matrix(page: &mut Page, report: &Report) {
    let slow = report.findings().iter().find(|finding| finding.code == Code::SlowPair);
    let cell = |trial: &Trial, is_slow: bool| {
        let Some(rate) = best(trial) else { return "-".into() };
        let figure = if rate < 10.0 { format!("{rate:.1}") } else { format!("{rate:.0}") };
        if is_slow { Tone::Bad.of(figure + "!") } else { figure.into() }
    };
    let of_pair = |pair: &Pair| {
        cell(pair.results.trial(), slow.is_some_and(|slow| slow.pairs.contains(&pair.ids())))
    };
    let hosts = report.self_tests.iter().map(|self_test| {
        cell(
            self_test.host.trial(),
            slow.is_some_and(|slow| slow.to_host.contains(&self_test.gpu.id)),
        )
    });
    let has_hosts =
        report.self_tests.iter().any(|self_test| best(self_test.host.trial()).is_some());
    let hosts = has_hosts.then(|| [Tone::Strong.of("host")].into_iter().chain(hosts).collect());
    cells::grid(page.gap(), report, "GB/s", of_pair, Vec::from_iter(hosts));
    let marks = if slow.is_some() { " A ! marks a route that is unusually slow." } else { "" };
    page.gap().text(Tone::Faint.of(format!(
        "Each cell shows the fastest of the reads and writes on that route. `--verbose` shows \
             all measurements.{marks}"
    )));
}

/// For each round of concurrent transfers at once: the range of the rates, and the links that were
/// shared.
fn add_share_ranges(page: &mut Page, report: &Report) {
    let range = |rates: &mut dyn Iterator<Item = f64>| -> Span {
        let bounds = rates.minmax().into_option();
        bounds
            .map_or("-".into(), |(least, most)| {
                [least, most].map(|rate| format!("{rate:.1}")).iter().dedup().join(" to ")
            })
            .into()
    };
    let rounds =
        report.shares.chunk_by(|a, b| (a.peer.is_some(), a.way) == (b.peer.is_some(), b.way));
    let rows = rounds.map(|shares| {
        let verb = if shares[0].way.is_read() { "read" } else { "write" };
        let target = if shares[0].peer.is_some() { "peers" } else { "the host" };
        let ports =
            shares.iter().filter_map(|share| Some(share.bottleneck?.0)).unique().collect_vec();
        vec![
            Tone::Strong.of(format!("All GPUs {verb} {target}")),
            range(&mut shares.iter().filter_map(|share| share.alone)),
            range(&mut shares.iter().filter_map(|share| share.together)),
            range(&mut shares.iter().filter_map(|share| share.nominal)),
            if ports.is_empty() { "-".into() } else { words::some(ports, 2).into() },
        ]
    });
    if !report.shares.is_empty() {
        page.gap().list(&SHARE_HEADING, rows);
    }
}

const SHARE_HEADING: [&str; 5] =
    ["GB/s, all at once", "Alone", "Together", "Route limit", "Shared link"];

fn add_rows(page: &mut Page, report: &Report) {
    let hosts = report.self_tests.iter().map(|self_test| {
        let node = self_test.host_node.map(|node| format!(" {node}")).unwrap_or_default();
        (format!("{} host{node}", self_test.gpu), self_test.host.trial(), self_test.nominal)
    });
    let pairs = report.pairs().iter().map(|pair| {
        let via = if pair.results.by(Mechanism::InProcess).is_none() { " via host" } else { "" };
        (format!("{} {}{via}", pair.from(), pair.to()), pair.results.trial(), pair.nominal)
    });
    let rows: Vec<Vec<Span>> =
        hosts.chain(pairs).filter_map(|(name, trial, nominal)| row(name, trial, nominal)).collect();
    if !rows.is_empty() {
        let heading =
            ["GB/s", "Kernel rd", "Kernel wr", "Copy rd", "Copy wr", "Route limit", "Latency"];
        let mut key = String::from(
            "The first device reads (rd) or writes (wr) the memory of the second, with a kernel or \
             with the copy engine.",
        );
        if report.self_tests.iter().any(|self_test| self_test.host_node.is_some()) {
            key += " The number after \"host\" is the NUMA node of the host memory.";
        }
        if rows.iter().any(|row| row[5].0 != "-") {
            key += " The percentage compares the fastest result with the route's limit. A healthy \
                route reaches 74-94% over NVLink, and 49-91% over PCIe.";
        }
        page.gap().sparse_list(&heading, rows).gap().text(Tone::Faint.of(key));
    }
    if !report.shares.is_empty() {
        page.gap().list(&SHARE_HEADING, report.shares.iter().map(shared));
    }
}

fn figure(rate: Option<f64>) -> Span {
    rate.map_or("-".into(), |rate| format!("{rate:.1}")).into()
}

fn row(name: String, trial: &Trial, nominal: Option<f64>) -> Option<Vec<Span>> {
    let rates = Way::ALL.map(|way| trial.ways.get(&way)?.gb_per_s);
    let best = best(trial)?;
    let allowed = match nominal {
        Some(nominal) => format!("{nominal:.1} ({:.0}%)", 100.0 * best / nominal),
        None => "-".into(),
    };
    let latency = trial.latency_ns.map_or("-".into(), |ns| format!("{ns:.0} ns"));
    Some(
        [Tone::Strong.of(name)]
            .into_iter()
            .chain(rates.map(figure))
            .chain([allowed.into(), latency.into()])
            .collect(),
    )
}

fn shared(share: &Share) -> Vec<Span> {
    let verb = if share.way.is_read() { "reads" } else { "writes" };
    let target = share.peer.as_ref().map_or("host".into(), ToString::to_string);
    vec![
        Tone::Strong.of(format!("{} {verb} {target}", share.gpu)),
        figure(share.alone),
        figure(share.together),
        figure(share.nominal),
        share
            .bottleneck
            .map_or("-".into(), |(port, users)| format!("{port}, shared by {users}"))
            .into(),
    ]
}
