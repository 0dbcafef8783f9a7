//! `topo compare`.

use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Args;

use super::source::{self, Input, Source};
use super::status::{CliError, Result};
use super::{output, values};
use crate::answers::compare::Comparison;
use crate::import;
use crate::probe::{Depth, Scope, program};
use crate::render::pages::Format;
use crate::snapshot::Paste;
use crate::topology::Topology;

#[derive(Args)]
pub(super) struct CompareArgs {
    /// A file with the output of `nvidia-smi topo -m` or `-mp`, or - for standard input. Without a
    /// file, topo runs both commands
    file: Option<PathBuf>,
    /// The path of the nvidia-smi program to run
    #[arg(long, value_name = "PATH", default_value = "nvidia-smi", conflicts_with = "file")]
    nvidia_smi: PathBuf,
    /// Also fail on differences that are known mistakes of nvidia-smi
    #[arg(long)]
    strict: bool,
    /// How to print the result
    #[arg(long, default_value = "table", value_parser = values::format(values::REPORTS))]
    format: Format,
}

pub(super) fn run(source: &Source, args: &CompareArgs) -> Result {
    let saved = args.file.as_deref().map(|path| read(source, path)).transpose()?;
    let snapshot = source.snapshot(&Scope::of(Depth::Names))?;
    let topology = Topology::new(&snapshot)?;
    let mut comparison = Comparison::new(&topology, args.strict);
    match saved {
        Some(paste) => comparison.add(&paste),
        // NVLink hides the PCIe labels in -m.
        None => {
            for flag in ["-m", "-mp"] {
                ask(source, &args.nvidia_smi, flag)?.iter().for_each(|paste| comparison.add(paste));
            }
        }
    }
    output::deliver(&comparison, args.format, &source.provenance(&snapshot))
}

fn read(source: &Source, path: &Path) -> Result<Paste> {
    if import::is_stdin(path)
        && matches!(&source.input, Input::Files(from) if from.iter().any(|path| import::is_stdin(path)))
    {
        return Err(CliError::usage(
            "standard input cannot be both the machine and the text to compare",
        ));
    }
    let (title, theirs) = (import::title(path), source::load(path)?);
    match theirs.paste.whole() {
        Ok(Some(paste)) => Ok(paste.clone()),
        Ok(None) => Err(CliError::usage(format!(
            "{title} describes a machine, but contains no matrix from `nvidia-smi topo -m`; to \
             compare two machines, use `topo diff`"
        ))),
        Err(cause) => Err(CliError::usage(format!("{title}, {cause}"))),
    }
}

fn ask(source: &Source, nvidia_smi: &Path, flag: &str) -> Result<Vec<Paste>> {
    let mut command = Command::new(nvidia_smi);
    command.args(["topo", flag]);
    let name = format!("`{} topo {flag}`", nvidia_smi.display());
    let output = program::run(command, &[], source.deadline)
        .map_err(|error| CliError::unanswered(format!("{name} {error}")))?;
    import::matrix::read_output(&String::from_utf8_lossy(&output))
        .map_err(|error| CliError::unanswered(format!("{name} printed no matrix: {error}")))
}
