//! Results go to stdout; warnings and progress go to stderr.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use super::outcome::Failure;
use crate::files;
use crate::render::{Page, Terminal, printable};

/// Prints a result. A reader that has gone away is no error.
pub(super) fn print(bytes: impl AsRef<[u8]>) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::usage(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes a result to a file, or prints it if there is none or the name is `-`.
pub(super) fn write(path: Option<&Path>, bytes: impl AsRef<[u8]>) -> Result<(), Failure> {
    match path.filter(|&path| path != Path::new("-") && path != Path::new("/dev/stdout")) {
        Some(path) => Ok(files::write(path, bytes.as_ref())?),
        None => print(bytes),
    }
}

pub(super) fn say(message: &str) {
    // In one write, so that the lines of many tasks under srun do not mix.
    let _ = io::stderr().write_all(format!("topo: {}\n", printable(message)).as_bytes());
}

pub(super) fn warn(message: &str) {
    say(&format!("warning: {message}"));
}

/// A page as text for standard output.
pub(super) fn set(page: &Page) -> String {
    let stdout = io::stdout();
    let asked = env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let measured = || terminal_size::terminal_size_of(&stdout).map(|(width, _)| width.0.into());
    let plain = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
        || env::var_os("TERM").is_some_and(|term| term == "dumb");
    let width = asked.or_else(measured).unwrap_or(100).max(40);
    Terminal { width, colour: stdout.is_terminal() && !plain }.set(page)
}
