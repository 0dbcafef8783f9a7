//! The table of `--soak`: how many transfers each route made, how many failed, and how far the
//! error counters of its links rose.

use std::time::Duration;

use crate::answers::check::Report;
use crate::render::pages::{Page, Span, Tone};
use crate::snapshot::{SoakTime, Trial};
use crate::util::words;

/// If there are more rows than this, only those with failures or link errors are listed.
const MOST_QUIET_ROWS: usize = 16;

struct Row {
    name: String,
    transfers: u64,
    failures: u64,
    /// Where the failures were: in which memory, or with which mechanism of access.
    failed_in: Vec<&'static str>,
    /// `None` if no counter could be read.
    link_errors: Option<u64>,
}

pub(super) fn add(page: &mut Page, report: &Report, verbose: bool) {
    let Some(time) = report.soak else { return };
    let self_tests = report.self_tests.iter().map(|self_test| {
        let trials =
            [("own memory", self_test.own.trial()), ("host memory", self_test.host.trial())];
        Row::new(format!("{} alone", self_test.gpu), trials, self_test.link_errors)
    });

    let pairs = report.pairs().iter().map(|pair| {
        let trials = pair.results.trials().map(|(mechanism, trial)| (mechanism.into_str(), trial));

        Row::new(format!("{} {}", pair.from(), pair.to()), trials, pair.link_errors)
    });
    let mut rows: Vec<Row> = self_tests.chain(pairs).filter(|row| row.transfers > 0).collect();
    page.gap().lead(Tone::Strong.of("Soak test:"), totals(time, &rows));

    let all = rows.len();
    if !verbose && all > MOST_QUIET_ROWS {
        rows.retain(|row| row.failures > 0 || row.link_errors > Some(0));
    }
    if rows.is_empty() {
        return;
    }
    let heading = ["", "Transfers", "Failures", "Link errors", "Failed in"];
    page.gap().list(&heading, rows.iter().map(Row::cells));
    let mut note = String::from(
        "\"Link errors\" shows how much the error counters on the route rose. Other routes may \
         share those links. A ? means that no counter could be read.",
    );
    if rows.len() < all {
        note += &format!(
            " The other {} routes had no failures and no link errors; `--verbose` lists them.",
            all - rows.len()
        );
    }
    page.gap().text(Tone::Faint.of(note));
}

fn totals(time: SoakTime, rows: &[Row]) -> String {
    let in_words = |seconds: f64| {
        let tenths = Duration::from_millis(((seconds * 10.0) as u64).saturating_mul(100));
        let shown = if seconds < 1.0 { tenths } else { Duration::from_secs(seconds as u64) };
        humantime::format_duration(shown).to_string()
    };
    let sum = |count: fn(&Row) -> u64| rows.iter().map(count).fold(0, u64::saturating_add);
    let transfers = words::count(sum(|row| row.transfers) as usize, "checked transfer");
    let counts =
        format!("{} of {transfers} failed in {}", sum(|row| row.failures), in_words(time.seconds));
    if time.finished {
        format!("{counts}.")
    } else {
        format!("{counts}. The test ended before the requested {}.", in_words(time.asked_seconds))
    }
}

impl Row {
    fn new<'a>(
        name: String,
        trials: impl IntoIterator<Item = (&'static str, &'a Trial)>,
        link_errors: Option<u64>,
    ) -> Self {
        let mut row = Self { name, transfers: 0, failures: 0, failed_in: Vec::new(), link_errors };
        for (place, trial) in trials {
            let Some(soak) = &trial.soak else { continue };
            row.transfers = row.transfers.saturating_add(soak.transfers);
            row.failures = row.failures.saturating_add(soak.failures);
            if soak.failures > 0 {
                row.failed_in.push(place);
            }
        }
        row
    }

    fn cells(&self) -> Vec<Span> {
        let tone = if self.failures > 0 { Tone::Bad } else { Tone::Good };
        let places = if self.failed_in.is_empty() { "-".into() } else { self.failed_in.join(", ") };
        vec![
            Tone::Strong.of(&self.name),
            self.transfers.to_string().into(),
            tone.of(self.failures.to_string()),
            match self.link_errors {
                None => "?".into(),
                Some(0) => "0".into(),
                Some(rise) => Tone::Caution.of(rise.to_string()),
            },
            places.into(),
        ]
    }
}
