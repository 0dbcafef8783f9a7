//! Where the machine comes from: this one, a tree, a file or an example.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::args::SourceArgs;
use super::input::{self, AsPasted, Input};
use super::output;
use super::status::{CliError, Result};
use crate::probe::{Probe, Progress, Scope};
use crate::render::Provenance;
use crate::snapshot::Snapshot;
use crate::util::words;

const INFERRED: &str = "Inferred from a matrix: this is the simplest tree with its labels, and the real one may differ.";

pub(super) struct Source {
    pub(super) place: Place,
    pub(super) deadline: Duration,
}

pub(super) enum Place {
    Machine { probe: Probe, drivers: bool, is_default: bool },
    Files(Vec<PathBuf>),
    Example(String),
}

impl Source {
    /// The flags are global, so clap cannot see a conflict across the command's name.
    pub(super) fn new(args: SourceArgs) -> Result<Self> {
        let given = [
            ("--sysroot", args.sysroot.is_some()),
            ("--from", !args.from.is_empty()),
            ("--example", args.example.is_some()),
            ("--no-driver", args.no_driver && (args.sysroot.is_none() || args.driver)),
        ];
        let given: Vec<&str> = given.iter().filter(|flag| flag.1).map(|flag| flag.0).collect();
        if given.len() > 1 {
            return Err(CliError::usage(format!(
                "{} are different sources; give one",
                words::list(given)
            )));
        }
        if args.from.iter().filter(|path| input::is_stdin(path)).count() > 1 {
            return Err(CliError::usage("standard input can be read only once"));
        }
        if args.driver && args.sysroot.is_none() {
            return Err(CliError::usage(
                "--driver goes with --sysroot; otherwise the drivers are used anyway",
            ));
        }
        let drivers = if args.sysroot.is_some() { args.driver } else { !args.no_driver };
        let probe = args.sysroot.map_or_else(Probe::new, Probe::sysroot).drivers(drivers);
        let mut probe = probe.deadline(args.deadline).init_deadline(args.init_deadline);
        probe.observer.notify = Arc::new(mention_slow_start);
        let place = match args.example {
            Some(name) => Place::Example(name),
            None if args.from.is_empty() => {
                Place::Machine { probe, drivers, is_default: given.is_empty() }
            }
            None => Place::Files(args.from),
        };
        Ok(Self { place, deadline: args.deadline })
    }

    pub(super) fn input(&self, scope: &Scope, as_pasted: AsPasted) -> Result<Input> {
        match &self.place {
            Place::Files(paths) => Input::read(paths, as_pasted),
            _ => Ok(Input::Snapshot(self.snapshot(scope)?.into())),
        }
    }

    pub(super) fn snapshot(&self, scope: &Scope) -> Result<Snapshot> {
        let snapshot = match &self.place {
            Place::Machine { probe, .. } => probe.read(scope)?,
            Place::Example(name) => Snapshot::example(name)?,
            Place::Files(paths) => return input::snapshot(paths),
        };
        Ok(input::with_warnings(snapshot))
    }

    /// Whether the machine is an example, a model, or inferred.
    pub(super) fn provenance(&self, snapshot: Option<&Snapshot>) -> Provenance {
        const MODELLED: &str = "modelled, not measured on hardware";
        let modelled = snapshot.is_some_and(|snapshot| snapshot.modelled);
        let inferred = snapshot.is_some_and(|snapshot| snapshot.origin.inferred.is_some());
        let sentence = match &self.place {
            Place::Example(name) if modelled => Some(format!("Example {name}: {MODELLED}.")),
            Place::Example(name) => Some(format!("Example {name}: captured on real hardware.")),
            _ if modelled => Some(format!("This machine is {MODELLED}.")),
            _ => inferred.then(|| INFERRED.into()),
        };
        Provenance { modelled, sentence }
    }
}

pub(super) fn mention_slow_start(progress: Progress<'_>) {
    if let Progress::Starting { driver, deadline } = progress {
        let seconds = deadline.as_secs_f64();
        output::say(&format!(
            "waiting up to {seconds} s for {driver} to start; that is slow without persistence mode"
        ));
    }
}
