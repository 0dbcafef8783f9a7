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
    /// Fails if a file cannot be written, so that the user learns of it before any test runs.
    pub(super) fn new(
        format: Format,
        file: Option<&'a Path>,
        save: Option<&'a Path>,
    ) -> Result<Self> {
        let [file, saved] = [file, save].map(|path| path.filter(|path| !output::is_stdout(path)));
        let [report_path, snapshot_path] =
            [file, saved].map(|path| path.map(files::prepare).transpose());
        let is_one_file = report_path? == snapshot_path?;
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

    /// Writes an answer and returns its exit status.
    pub(super) fn deliver(&self, answer: &impl Export, provenance: &Provenance) -> Result {
        let plain = || output::export(answer, self.format, provenance, Terminal::PLAIN);
        let written = match self.sink {
            Sink::Stdout => output::deliver(answer, self.format, provenance).map(drop),
            Sink::Stderr => plain().map(|text| output::print_to_stderr(&text)),
            Sink::File(file) => output::write(Some(file), plain()?),
        };
        status_after_write(Status::of(answer), written)
    }

    /// Writes a report that says that the check could not run. Without it, a report file would keep
    /// the previous result, and a monitor would get no answer.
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

/// Turns a failed write into an error, unless the check found a fault. The exit status of a fault
/// takes priority, and the write error is then only printed.
pub(super) fn status_after_write(status: Status, written: Result<()>) -> Result {
    match written {
        Err(error) if status != Status::Found => Err(error),
        Err(error) => {
            output::say(&error.message);
            Ok(status)
        }
        Ok(()) => Ok(status),
    }
}
