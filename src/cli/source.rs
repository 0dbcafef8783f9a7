//! Where the machine comes from: this one, a tree, a file or an example.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueHint};

use super::status::{CliError, Result};
use super::{output, values};
use crate::import;
use crate::probe::{Depth, Probe, Progress, Scope};
use crate::render::pages::Provenance;
use crate::snapshot::Snapshot;
use crate::topology::{Device, Topology};
use crate::util::words;
use itertools::Itertools;

const INFERRED: &str = "Inferred from a matrix: this is the simplest tree with its labels, and the real one may differ.";

#[derive(Args)]
#[command(next_help_heading = "Where the machine comes from", next_display_order = 900)]
pub(super) struct SourceArgs {
    /// Read sysfs alone, and load no driver
    #[arg(long, global = true)]
    pub(super) no_driver: bool,
    /// Read DIR/sys and DIR/proc instead of this machine, and load no driver
    #[arg(long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(super) sysroot: Option<PathBuf>,
    /// With --sysroot: load this machine's drivers all the same
    #[arg(long, global = true)]
    pub(super) driver: bool,
    /// Read a snapshot, or what nvidia-smi, lspci, lstopo, NCCL or nvidia-bug-report.sh wrote; - is
    /// standard input. Several files about one machine are merged
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) from: Vec<PathBuf>,
    /// Use a machine that is built in
    #[arg(long, global = true, value_name = "NAME", ignore_case = true, value_parser = Vec::from_iter(Snapshot::examples().map(|(name, _)| name)))]
    pub(super) example: Option<String>,
    /// How long a driver call, a step of the live test or nvidia-smi may take
    #[arg(long, global = true, value_name = "SECONDS", default_value = "10", value_parser = values::seconds)]
    pub(super) deadline: Duration,
    /// How long a driver may take to start
    #[arg(long, global = true, value_name = "SECONDS", default_value = "120", value_parser = values::seconds)]
    pub(super) init_deadline: Duration,
}

// Every command that answers for one machine takes these. A doc comment would become its help.
#[derive(Args)]
pub(super) struct Files {
    /// Short for --from FILE
    #[arg(value_name = "FILE")]
    pub(super) paths: Vec<PathBuf>,
}

pub(super) struct Source {
    pub(super) input: Input,
    pub(super) deadline: Duration,
}

pub(super) enum Input {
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
        if args.from.iter().filter(|path| import::is_stdin(path)).count() > 1 {
            return Err(CliError::usage("standard input can be read only once"));
        }
        if args.driver && args.sysroot.is_none() {
            return Err(CliError::usage(
                "--driver goes with --sysroot; otherwise the drivers are used anyway",
            ));
        }
        let drivers = if args.sysroot.is_some() { args.driver } else { !args.no_driver };
        let probe = args.sysroot.map_or_else(Probe::new, Probe::sysroot).drivers(drivers);
        let probe = probe
            .deadline(args.deadline)
            .init_deadline(args.init_deadline)
            .on_progress(mention_slow_start);
        let input = match args.example {
            Some(name) => Input::Example(name),
            None if args.from.is_empty() => {
                Input::Machine { probe, drivers, is_default: given.is_empty() }
            }
            None => Input::Files(args.from),
        };
        Ok(Self { input, deadline: args.deadline })
    }

    /// An answer that goes deeper than the labels needs a tree, and a pasted matrix may have none.
    pub(super) fn snapshot(&self, scope: &Scope) -> Result<Snapshot> {
        let snapshot = self.read(scope)?;
        if scope.depth >= Depth::Links { self.with_a_tree(snapshot) } else { Ok(snapshot) }
    }

    /// Refuses a pasted matrix that no tree fits.
    pub(super) fn with_a_tree(&self, snapshot: Snapshot) -> Result<Snapshot> {
        match snapshot.paste.known().and_then(|paste| paste.conflict.as_ref()) {
            Some(conflict) if snapshot.origin.inferred.is_some() => {
                Err(CliError::usage(format!("{}: {conflict}", self.title())))
            }
            _ => Ok(snapshot),
        }
    }

    pub(super) fn read(&self, scope: &Scope) -> Result<Snapshot> {
        let snapshot = match &self.input {
            Input::Machine { probe, .. } => probe.read(scope)?,
            Input::Example(name) => Snapshot::example(name)?,
            Input::Files(paths) => Snapshot::import(paths)?,
        };
        Ok(with_warnings(snapshot))
    }

    /// What to call it in a sentence.
    pub(super) fn title(&self) -> String {
        match &self.input {
            Input::Machine { .. } => "this machine".into(),
            Input::Files(paths) => words::list(paths.iter().map(|path| import::title(path))),
            Input::Example(name) => format!("the example {name}"),
        }
    }

    /// Whether the machine is an example or a model.
    pub(super) fn provenance(&self, snapshot: &Snapshot) -> Provenance {
        const MODELLED: &str = "modelled, not measured on hardware";
        let modelled = snapshot.modelled;
        let sentence = match &self.input {
            Input::Example(name) if modelled => Some(format!("Example {name}: {MODELLED}.")),
            Input::Example(name) => Some(format!("Example {name}: captured on real hardware.")),
            _ => modelled.then(|| format!("This machine is {MODELLED}.")),
        };
        Provenance { modelled, sentence }
    }

    /// The same for a check, which may go to a vendor. It starts with the host, the time, the GPUs and
    /// the driver, and says which parts of a text it rests on.
    pub(super) fn provenance_of_check(&self, topology: &Topology<'_>) -> Provenance {
        let Snapshot { origin, host, .. } = topology.snapshot;
        let Provenance { modelled, sentence } = self.provenance(topology.snapshot);
        let models =
            topology.gpus().iter().filter_map(Device::description).sorted().dedup_with_count();
        let facts = (host.name.known().map(|name| format!("host {name}")).into_iter())
            .chain(origin.taken.known().or(origin.local_time.as_ref()).cloned())
            .chain(models.map(|(count, model)| format!("{count} x {model}")))
            .chain(topology.driver_version().map(|version| format!("driver {version}")))
            .join(", ");
        let facts = (!facts.is_empty()).then(|| format!("{}.", words::capitalised(&facts)));
        let read = (!origin.has_sysfs())
            .then(|| format!("Read: {}.", words::list(origin.sources.items())));
        let sentences = sentence
            .iter()
            .cloned()
            .chain(facts)
            .chain(read.filter(|_| sentence.is_none()))
            .join(" ");
        Provenance { modelled, sentence: (!sentences.is_empty()).then_some(sentences) }
    }

    /// The same for an answer that rests on the tree, which may be inferred.
    pub(super) fn provenance_of_tree(&self, snapshot: &Snapshot) -> Provenance {
        let Provenance { modelled, sentence } = self.provenance(snapshot);
        let inferred = snapshot.origin.inferred.as_ref().map(|_| INFERRED.into());
        Provenance { modelled, sentence: sentence.or(inferred) }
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

/// The machine of one file. Its warnings are given.
pub(super) fn load(path: &Path) -> Result<Snapshot> {
    Ok(with_warnings(Snapshot::import(&[path])?))
}

/// Gives a snapshot's warnings, and hands it on.
pub(super) fn with_warnings(snapshot: Snapshot) -> Snapshot {
    snapshot.warnings().for_each(output::warn);
    snapshot
}
