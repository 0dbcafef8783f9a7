//! The `topo` program: arguments in, bytes and an exit status out. This module is not part of the
//! library's API.

mod args;
mod check;
mod cluster;
mod compare;
mod destination;
mod diff;
mod explain;
mod fleet;
mod job;
mod live;
mod manual;
mod nccl;
mod output;
mod pick;
mod show;
mod smi;
mod source;
mod status;
mod values;

use std::path::Path;

use args::{Cli, Command};
use clap::{CommandFactory, Parser};
use itertools::Itertools;
use nccl::NcclArgs;
use pick::PickArgs;
use show::GraphArgs;
use smi::SmiFlags;
use source::Source;
use status::{CliError, Result, Status};

use crate::render::pages::Format;

/// Runs the program, and returns its exit status.
pub fn run() -> i32 {
    let arguments = args::with_files_first(args::with_long_flags(std::env::args_os()));
    let result = match Cli::try_parse_from(arguments) {
        Ok(cli) => dispatch(cli),
        Err(error) => {
            let _ = error.print();
            Ok(if error.use_stderr() { Status::Usage } else { Status::Fine })
        }
    };
    let status = result.unwrap_or_else(|error| {
        output::say(&error.message);
        error.status
    });
    status as i32
}

/// Treats each bare `FILE` as `--from FILE`, unless it looks like a mistyped command.
fn gather_files(cli: &mut Cli) -> Result<()> {
    let is_word = |path: &str| path.chars().all(char::is_alphabetic);
    let mut names = cli.files.paths.iter().filter_map(|path| path.to_str());
    if let Some(word) = names.find(|&name| is_word(name) && !Path::new(name).exists()) {
        let commands = Cli::command().get_subcommands().map(clap::Command::get_name).join(", ");
        let message =
            format!("{word} is neither a file nor a command; the commands are: {commands}");
        return Err(CliError::usage(message));
    }
    cli.source.from.append(&mut cli.files.paths);
    if let Some(
        Command::Tree { files, .. }
        | Command::Path { files, .. }
        | Command::Snapshot { files, .. }
        | Command::Graph(GraphArgs { files, .. })
        | Command::Pick(PickArgs { files, .. })
        | Command::Nccl(NcclArgs { files, .. }),
    ) = &mut cli.command
    {
        cli.source.from.append(&mut files.paths);
    }
    Ok(())
}

fn dispatch(mut cli: Cli) -> Result {
    gather_files(&mut cli)?;
    let source = Source::new(cli.source)?;
    let has_smi_flags = cli.smi != SmiFlags::default();
    let Some(command) = cli.command else {
        if has_smi_flags {
            return smi::run(&source, &cli.smi);
        }
        return show::matrix(&source, cli.format.unwrap_or(Format::Table));
    };
    if has_smi_flags || cli.format.is_some() {
        return Err(CliError::usage(
            "--format and the flags of `nvidia-smi topo` cannot come before a command; put the \
             command's own flags after its name",
        ));
    }
    match command {
        Command::Check(args) => check::run(&source, &args),
        Command::Tree { all, .. } => show::tree(&source, all),
        Command::Path { first, second, format, .. } => {
            show::path(&source, [&first, &second], format)
        }
        Command::Graph(args) => show::graph(&source, &args),
        Command::Pick(args) => pick::run(&source, &args),
        Command::Nccl(args) => nccl::run(&source, &args),
        Command::Compare(args) => compare::run(&source, &args),
        Command::Snapshot { output, anonymous, .. } => {
            show::snapshot(&source, output.as_deref(), anonymous)
        }
        Command::Diff(args) => diff::run(&source, &args),
        Command::Explain { code, format } => explain::run(code, format),
        Command::Examples => manual::examples(),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man { folder } => manual::man(&folder),
    }
}
