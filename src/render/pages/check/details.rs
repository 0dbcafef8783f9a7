//! The table of `--verbose`: what the drivers claim for each pair, and what each test found.

use crate::answers::check::{Pair, Report, Verdict};
use crate::render::pages::{Page, Span, Tone};
use crate::snapshot::{Delivery, Failure, Mechanism, P2pStatus, Shape, Trial, Way};

pub(super) fn add(page: &mut Page, report: &Report) {
    let heading = [
        "", "Label", "CUDA", "Perf", "Atomics", "Kern rd", "Kern wr", "Copy rd", "Copy wr", "IPC",
        "Export", "NVML",
    ];
    page.gap().list(&heading, report.pairs().iter().map(row));
    page.gap().text(Tone::Faint.of(
        "The first GPU accesses the memory of the second. CUDA and NVML \
        show whether each claims peer access, and Perf is CUDA's performance rank (0 is best). The \
        tests read (rd) and write (wr) with a kernel (Kern) and with the copy engine (Copy). IPC \
        and Export test the two methods of sharing memory between processes.",
    ));
}

fn row(pair: &Pair) -> Vec<Span> {
    let answer = |yes: bool| String::from(if yes { "yes" } else { "no" });
    let claim = pair.claim.get();
    let claims = [
        pair.label().map(|label| label.to_string()),
        claim.map(|claim| answer(claim.access)),
        pair.rank().map(|rank| rank.to_string()),
    ];
    let mut row = vec![Tone::Strong.of(format!("{} {}", pair.from(), pair.to()))];
    row.extend(claims.map(|claim| claim.unwrap_or("-".into()).into()));
    row.push(match (&pair.results.trial().atomics, claim) {
        (Some(delivery), _) => delivery_cell(delivery),
        (None, claim) => claim.and_then(|claim| claim.atomics).map_or("-".into(), answer).into(),
    });
    row.extend(Way::ALL.map(|way| {
        pair.results
            .trial()
            .ways
            .get(&way)
            .map_or("-".into(), |attempt| delivery_cell(&attempt.delivery))
    }));
    row.extend(
        Mechanism::ACROSS_PROCESSES
            .map(|mechanism| pair.results.by(mechanism).map_or("-".into(), trial_cell)),
    );
    row.push(pair.status.get().map_or("-", status_cell).into());
    row
}

/// Short enough for the table to fit 100 columns.
fn status_cell(status: P2pStatus) -> &'static str {
    match status {
        P2pStatus::Ok => "ok",
        P2pStatus::ChipsetNotSupported => "no: chipset",
        P2pStatus::GpuNotSupported => "no: GPU",
        P2pStatus::TopologyNotSupported => "no: topology",
        P2pStatus::DisabledByRegkey => "no: disabled",
        P2pStatus::NotSupported => "no",
        P2pStatus::Unknown => "unknown",
    }
}

fn trial_cell(trial: &Trial) -> Span {
    match Verdict::of(trial) {
        Verdict::Ok => Tone::Good.of("ok"),
        Verdict::Unsupported => "n/a".into(),
        Verdict::Untested => Tone::Caution.of("?"),
        fault => Tone::Bad.of(fault.to_string()),
    }
}

fn delivery_cell(delivery: &Delivery) -> Span {
    Tone::Bad.of(match delivery {
        Delivery::Ok => return Tone::Good.of("ok"),
        Delivery::Unchecked => return Tone::Caution.of("timed"),
        Delivery::Wrong(damage) if damage.mirrored => "mirror",
        Delivery::Wrong(damage) => match damage.shape {
            Shape::AllOnes => "all ones",
            Shape::Zeros => "zeros",
            Shape::Untouched => "untouched",
            Shape::Garbage => "garbage",
        },
        Delivery::Failed(Failure::Hang { .. }) => "hang",
        Delivery::Failed(Failure::Error { .. }) => "error",
    })
}
