//! Results go to stdout; warnings and progress go to stderr.

use std::env;
use std::io::{self, Write};
use std::path::Path;

use anstream::{AutoStream, ColorChoice};

use super::status::{CliError, Result, Status};
use crate::answers::Answer;
use crate::render::pages::{Export, Format, Provenance, Terminal};
use crate::render::printable;
use crate::util::files;

/// Prints an answer and returns its exit status.
pub(super) fn deliver(answer: &impl Export, format: Format, provenance: &Provenance) -> Result {
    print(export(answer, format, provenance, terminal())?)?;
    Ok(Status::of(answer))
}

/// Formats an answer as text. If the answer does not list its own unknowns, they are printed as
/// warnings.
pub(super) fn export<A: Export>(
    answer: &A,
    format: Format,
    provenance: &Provenance,
    terminal: Terminal,
) -> Result<String> {
    if !A::SHOWS_UNKNOWNS {
        warn_of_unknowns(answer);
    }
    format.export(answer, provenance, terminal).map_err(CliError::unanswered)
}

pub(super) fn warn_of_unknowns(answer: &impl Answer) {
    answer.unknowns().iter().for_each(|unknown| warn(&unknown.text));
}

/// Prints a result. A closed pipe, as with `topo | head`, is not an error.
pub(super) fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(CliError::usage(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes a result to a file, or prints it if there is none or the name is `-`.
pub(super) fn write(path: Option<&Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
    match path {
        Some(path) if !is_stdout(path) => Ok(files::write(path, bytes.as_ref())?),
        _ => print(bytes),
    }
}

pub(super) fn is_stdout(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdout")
}

pub(super) fn say(message: &str) {
    print_to_stderr(&format!("topo: {}\n", printable(message)));
}

/// Uses a single write, so that the lines of many tasks under srun do not mix.
pub(super) fn print_to_stderr(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

pub(super) fn warn(message: &str) {
    say(&format!("warning: {message}"));
}

/// The width of standard output, and whether it supports colour.
pub(super) fn terminal() -> Terminal {
    let stdout = io::stdout();
    let asked = env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let measured = || terminal_size::terminal_size_of(&stdout).map(|(width, _)| width.0.into());
    let width = asked.or_else(measured).unwrap_or(Terminal::PLAIN.width).max(40);
    Terminal { width, colour: AutoStream::choice(&stdout) != ColorChoice::Never }
}
