//! Where the report of a check goes, and in which format.

use std::path::Path;
use std::time::SystemTime;

use super::output;
use super::status::{CliError, Result, Status};
use crate::answers::check::NotChecked;
use crate::render::pages::{Export, Format, Provenance, Terminal};
use crate::util::files;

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
    /// It fails now, before any test, for a file that cannot be written.
    pub(super) fn new(
        format: Format,
        file: Option<&'a Path>,
        save: Option<&'a Path>,
    ) -> Result<Self> {
        let [file, saved] = [file, save].map(|path| path.filter(|path| !output::is_stdout(path)));
        let [ours, theirs] = [file, saved].map(|path| path.map(files::prepare).transpose());
        let is_one_file = ours? == theirs?;
        let sink = match file {
            Some(_) if is_one_file => {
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
        let written = match self.sink {
            Sink::Stdout => output::deliver(answer, self.format, provenance).map(drop),
            Sink::Stderr => plain().map(|text| output::print_to_stderr(&text)),
            Sink::File(file) => output::write(Some(file), plain()?),
        };
        unless_at_fault(Status::of(answer), written)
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

/// A file that could not be written is an error, but it never hides the status of a fault.
pub(super) fn unless_at_fault(status: Status, written: Result<()>) -> Result {
    match written {
        Err(error) if status != Status::Found => Err(error),
        Err(error) => {
            output::say(&error.message);
            Ok(status)
        }
        Ok(()) => Ok(status),
    }
}
