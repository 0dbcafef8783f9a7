//! `topo compare`.

use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Args;

use super::input::{self, AsPasted, Input};
use super::source::{Place, Source};
use super::status::{CliError, Result};
use super::{output, values};
use crate::answers::compare::Comparison;
use crate::import::matrix::{self as smi, Paste};
use crate::probe::{Depth, Scope, program};
use crate::render::Format;

#[derive(Args)]
pub(super) struct CompareArgs {
    /// Saved text of `nvidia-smi topo -m` or `-mp`; - is standard input. Without it, both are run
    file: Option<PathBuf>,
    /// The nvidia-smi to run
    #[arg(long, value_name = "PATH", default_value = "nvidia-smi", conflicts_with = "file")]
    nvidia_smi: PathBuf,
    /// Fail on nvidia-smi's known mistakes too
    #[arg(long)]
    strict: bool,
    /// How to print the result
    #[arg(long, default_value = "table", value_parser = values::format(values::REPORTS))]
    format: Format,
}

pub(super) fn run(source: &Source, args: &CompareArgs) -> Result {
    let saved = args.file.as_deref().map(|path| read(source, path)).transpose()?;
    let input = source.input(&Scope::of(Depth::Names), AsPasted::IfAloneAndWhole)?;
    let machine = input.machine()?;
    let mut comparison = Comparison::new(&machine, args.strict);
    match saved {
        Some(paste) => comparison.add(&paste),
        // NVLink hides the PCIe labels in -m.
        None => {
            for flag in ["-m", "-mp"] {
                comparison.add(&ask(source, &args.nvidia_smi, flag)?);
            }
        }
    }
    output::deliver(&comparison, args.format, &source.provenance(input.snapshot()))
}

fn read(source: &Source, path: &Path) -> Result<Paste> {
    if input::is_stdin(path)
        && matches!(&source.place, Place::Files(from) if from.iter().any(|path| input::is_stdin(path)))
    {
        return Err(CliError::usage(
            "standard input cannot be both the machine and the text to compare",
        ));
    }
    match Input::read(&[path.into()], AsPasted::Always)? {
        Input::Paste(paste) => Ok(paste),
        Input::Snapshot(_) => Err(CliError::usage(format!(
            "{} holds a machine, not nvidia-smi's matrix; `topo diff` compares machines",
            input::title(path)
        ))),
    }
}

fn ask(source: &Source, nvidia_smi: &Path, flag: &str) -> Result<Paste> {
    let mut command = Command::new(nvidia_smi);
    command.args(["topo", flag]);
    let name = format!("`{} topo {flag}`", nvidia_smi.display());
    let output = program::run(command, &[], source.deadline)
        .map_err(|error| CliError::unanswered(format!("{name} {error}")))?;
    smi::read(&String::from_utf8_lossy(&output))
        .map_err(|error| CliError::unanswered(format!("{name} printed no matrix: {error}")))
}
