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

const INFERRED: &str = "Inferred from a matrix: this is the simplest PCIe tree that gives the same \
    labels. The real tree may differ.";

#[derive(Args)]
#[command(next_help_heading = "Which machine to read", next_display_order = 900)]
pub(super) struct SourceArgs {
    /// Read only sysfs, and do not load NVML or CUDA
    #[arg(long, global = true)]
    pub(super) no_driver: bool,
    /// Read DIR/sys and DIR/proc instead of this machine, and do not load NVML or CUDA
    #[arg(long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(super) sysroot: Option<PathBuf>,
    /// With --sysroot: load this machine's NVML and CUDA anyway
    #[arg(long, global = true)]
    pub(super) driver: bool,
    /// Read a snapshot, or the output of nvidia-smi, lspci, lstopo, NCCL or nvidia-bug-report.sh.
    /// Use - for standard input. Repeat this option to merge several files that describe one
    /// machine
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) from: Vec<PathBuf>,
    /// Use a built-in example machine
    #[arg(long, global = true, value_name = "NAME", ignore_case = true, value_parser = Vec::from_iter(Snapshot::examples().map(|(name, _)| name)))]
    pub(super) example: Option<String>,
    /// The timeout for each driver call, each step of the live test, and nvidia-smi
    #[arg(long, global = true, value_name = "SECONDS", default_value = "10", value_parser = values::seconds)]
    pub(super) deadline: Duration,
    /// The timeout for starting NVML or CUDA
    #[arg(long, global = true, value_name = "SECONDS", default_value = "120", value_parser = values::seconds)]
    pub(super) init_deadline: Duration,
}

// Every command that works on one machine takes these arguments. This is not a doc comment, because
// clap would use that as the command's help text.
#[derive(Args)]
pub(super) struct Files {
    /// Read this file instead of this machine. It is short for --from FILE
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
    /// Checks for conflicting flags here, because they are global: clap misses a conflict between a
    /// flag before the command's name and one after it.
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
                "{} are different sources for the machine; give only one of them",
                words::list(given)
            )));
        }
        if args.from.iter().filter(|path| import::is_stdin(path)).count() > 1 {
            return Err(CliError::usage("standard input can be read only once"));
        }
        if args.driver && args.sysroot.is_none() {
            return Err(CliError::usage(
                "--driver can only be used with --sysroot; without --sysroot, the drivers are used \
                 by default",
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

    /// Reads the machine. An answer that needs more than the labels also needs a PCIe tree, and a
    /// pasted matrix may fit none.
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

    /// The name of the source, for use in a sentence.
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

    /// The provenance for the report of a check, which users may send to a vendor. It gives the
    /// host, the time, the GPUs and the driver. For imported text, it also lists the parts that
    /// were read.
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
            .then(|| format!("Read from the input: {}.", words::list(origin.sources.items())));
        let sentences = sentence
            .iter()
            .cloned()
            .chain(facts)
            .chain(read.filter(|_| sentence.is_none()))
            .join(" ");
        Provenance { modelled, sentence: (!sentences.is_empty()).then_some(sentences) }
    }

    /// The provenance for an answer that depends on the PCIe tree, which may have been inferred.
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
            "waiting up to {seconds} s for {driver} to start; starting is slow when the driver's \
             persistence mode is off"
        ));
    }
}

/// Reads the machine from one file, and prints its warnings.
pub(super) fn load(path: &Path) -> Result<Snapshot> {
    Ok(with_warnings(Snapshot::import(&[path])?))
}

/// Prints a snapshot's warnings and returns the snapshot.
pub(super) fn with_warnings(snapshot: Snapshot) -> Snapshot {
    snapshot.warnings().for_each(output::warn);
    snapshot
}
