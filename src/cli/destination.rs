//! Where the report of a check goes, and in which format.

use std::path::Path;
use std::time::SystemTime;

use super::output;
use super::status::{CliError, Result, Status};
use crate::answers::check::NotChecked;
use crate::render::{Export, Format, Provenance, Terminal};

pub(super) struct Destination<'a> {
    format: Format,
    sink: Sink<'a>,
}

enum Sink<'a> {
    Stdout,
    /// Stdout is taken by the snapshot.
    Stderr,
    File(&'a Path),
}

impl<'a> Destination<'a> {
    pub(super) fn new(format: Format, file: Option<&'a Path>, save: Option<&Path>) -> Result<Self> {
        let sink = match file.filter(|file| !output::is_stdout(file)) {
            Some(file) if save == Some(file) => {
                return Err(CliError::usage("--output and --save name the same file"));
            }
            Some(file) => Sink::File(file),
            None if save.is_some_and(output::is_stdout) => Sink::Stderr,
            None => Sink::Stdout,
        };
        Ok(Self { format, sink })
    }

    /// Writes an answer, and gives its status.
    pub(super) fn deliver(&self, answer: &impl Export, provenance: &Provenance) -> Result {
        let plain = || output::export(answer, self.format, provenance, Terminal::PLAIN);
        match self.sink {
            Sink::Stdout => return output::deliver(answer, self.format, provenance),
            Sink::Stderr => output::print_to_stderr(&plain()?),
            Sink::File(file) => output::write(Some(file), plain()?)?,
        }
        Ok(Status::of(answer))
    }

    /// Says that the check could not run, wherever silence would leave the last result standing or
    /// a program without its answer.
    pub(super) fn deliver_failure(&self, error: &CliError) {
        let is_for_a_monitor = matches!(self.format, Format::Line | Format::Prometheus);
        if is_for_a_monitor || matches!(self.sink, Sink::File(_)) {
            let failure = NotChecked { cause: error.message.clone(), tried: SystemTime::now() };
            if let Err(error) = self.deliver(&failure, &Provenance::default()) {
                output::say(&error.message);
            }
        }
    }
}
