//! `topo check`.

use std::sync::Arc;

use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::args::{CheckArgs, ReportFormat};
use super::outcome::{Failure, Outcome, Status};
use super::output;
use super::source::{self, Place, Source};
use crate::check::{Policy, Report};
use crate::probe::{Depth, LiveTest, Probe, Progress, Scope};
use crate::render;
use crate::snapshot::{Capability, Fact, Snapshot};

pub(super) fn run(source: Source, args: &CheckArgs) -> Outcome {
    let snapshot = gather(&source, args)?;
    let report = Report::new(&source::topology(&snapshot)?);
    source::mention_nvlink(Some(&snapshot).filter(|_| !report.pairs().is_empty()));
    if let Some(obstacle) = snapshot.cuda.obstacle().filter(|_| !report.live) {
        output::warn(&format!("CUDA's claims are unknown: {}", obstacle.reason));
    }

    // Neither the file nor the report may be lost to a failure of the other.
    let saved = args.save.as_ref().map_or(Ok(()), |path| snapshot.save(path));
    let policy = Policy { strict: args.strict, allowed: args.allow.iter().copied().collect() };
    let page =
        || source.headed(Some(&snapshot), render::check::page(&report, &policy, args.verbose));
    output::print(match args.format {
        ReportFormat::Table => output::set(&page()),
        ReportFormat::Markdown => page().markdown(),
        ReportFormat::Json => source::json(Some(&snapshot), render::check::json(&report, &policy)),
        ReportFormat::Junit => render::check::junit(&report, &policy),
    })?;
    saved?;
    let found = report.objections(&policy).next().is_some();
    Ok(Status::of(found, report.is_complete()))
}

fn gather(source: &Source, args: &CheckArgs) -> Result<Snapshot, Failure> {
    let p2p = if args.save.is_some() {
        Capability::ALL.into()
    } else {
        vec![Capability::Read, Capability::Write]
    };
    let scope = Scope { p2p, ..Scope::of(Depth::Health) };
    if let Place::Machine { probe, drivers: true, .. } = &source.place {
        let snapshot = test(probe.clone(), args, &scope)?;
        source::pass_on_warnings(&snapshot);
        return Ok(snapshot);
    }
    let mut snapshot = source.snapshot(&scope)?;
    snapshot.select(&args.id)?;
    if args.no_live {
        snapshot.live = Fact::NotCollected;
    }
    let gpus = snapshot.live.known().into_iter().flat_map(|live| live.gpus.values());
    let timed =
        gpus.flat_map(|gpu| gpu.host.ways.values()).any(|attempt| attempt.gb_per_s.is_some());
    if (args.bandwidth || args.concurrent) && !timed {
        output::warn("bandwidth can only be measured on a live machine with its drivers");
    }
    Ok(snapshot)
}

fn test(mut probe: Probe, args: &CheckArgs, scope: &Scope) -> Result<Snapshot, Failure> {
    // The first signal ends the test and prints what is known. A second one ends the program.
    for signal in [SIGINT, SIGTERM] {
        let stop = || Arc::clone(&probe.observer.stop);
        let _ = signal_hook::flag::register_conditional_default(signal, stop());
        let _ = signal_hook::flag::register(signal, stop());
    }
    // It draws only on a terminal.
    let style =
        ProgressStyle::with_template("{bar:30} {pos}/{len}  {msg}").expect("the template is valid");
    let bar = ProgressBar::no_length().with_style(style);
    let shown = bar.clone();
    probe.observer.notify = Arc::new(move |progress| match progress {
        Progress::Testing { done, total, subject } => {
            shown.set_length(total as u64);
            shown.set_position(done as u64);
            shown.set_message(subject.to_owned());
        }
        starting => shown.suspend(|| source::mention_slow_start(starting)),
    });

    let mut test = LiveTest::new()
        .gpus(&args.id)
        .claims_only(args.no_live)
        .include_busy(args.include_busy)
        .bandwidth(args.bandwidth)
        .concurrent(args.concurrent);
    if let Some(bytes) = args.buffer_size {
        test = test.buffer_bytes(bytes);
    }
    let snapshot = probe.test_within(&test, scope);
    bar.finish_and_clear();
    Ok(snapshot?)
}
