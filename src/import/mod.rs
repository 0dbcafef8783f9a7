//! Reads what other tools say about a machine. Nothing here prints.
//!
//! Each format has a reader that finds it in a text by its content, and gives a snapshot in which
//! the rest is unknown. Those are merged into one machine.

mod bug_report;
mod build;
mod error;
mod file;
mod fragments;
mod hwloc;
mod infer;
pub(crate) mod kernel_lines;
mod log;
mod lspci;
pub(crate) mod matrix;
mod merge;
pub(crate) mod nccl;
mod readers;
mod smi;
#[cfg(test)]
mod tests;
mod xml;

use std::path::Path;

pub(crate) use error::ParseError;
pub(crate) use file::{is_stdin, title};
use itertools::Itertools;
use readers::{Found, Scan};

use crate::Error;
use crate::snapshot::{Cause, Fact, Snapshot, Source};
use crate::util::{files, words};

/// The one machine that some files describe, each in whatever format. `-` is standard input.
pub(crate) fn load(paths: &[impl AsRef<Path>]) -> Result<Snapshot, Error> {
    let mut reading = Reading::default();
    for path in paths {
        let (bytes, damage) = file::read(path.as_ref())?;
        let title = title(path.as_ref());
        reading.add(&files::decode(&bytes), &title)?;
        reading.doubts.extend(damage.map(|damage| format!("{title}: {damage}")));
    }
    reading.machine()
}

/// What one or more texts say about one machine.
#[derive(Default)]
struct Reading {
    /// What to call the texts in a message.
    titles: Vec<String>,
    /// A snapshot of topo's own.
    snapshot: Option<Snapshot>,
    parts: Vec<Snapshot>,
    /// Why a matrix that was found could not be read.
    damaged_matrix: Option<String>,
    /// Trouble that was found without its owner.
    fragments: Vec<String>,
    doubts: Vec<String>,
}

impl Reading {
    /// It fails if the text holds nothing that can be used.
    fn add(&mut self, text: &str, title: &str) -> Result<(), Error> {
        self.titles.push(title.into());
        if Snapshot::is_in(text) {
            return self.add_snapshot(text, title);
        }
        let Scan { parts, errors, rest } = Scan::of(text);
        let fragments = fragments::find(&rest, &parts);
        if parts.is_empty() {
            let error = match errors.into_iter().map(|(_, error)| error).chain(fragments).next() {
                Some(error) => error,
                None if text.trim_start().starts_with('{') && !text.contains("GPU0") => {
                    return self.add_snapshot(text, title);
                }
                None => ParseError::unrecognised(text, "a machine in any format that topo reads"),
            };
            return Err(Error::BadSnapshot(format!("{title}, {error}")));
        }
        for (source, error) in errors {
            self.doubts.push(format!("{title}, {error}; that part is left out"));
            if source == Source::SmiMatrix {
                self.damaged_matrix = Some(error.to_string());
            }
        }
        self.fragments.extend(fragments.into_iter().map(|fragment| fragment.cause));
        self.parts.extend(parts);
        Ok(())
    }

    fn add_snapshot(&mut self, text: &str, title: &str) -> Result<(), Error> {
        let snapshot = Snapshot::from_json(text)
            .map_err(|error| Error::BadSnapshot(format!("{title}: {error}")))?;
        match self.snapshot.replace(snapshot) {
            Some(_) => Err(self.error("two snapshots cannot be merged; `topo diff` compares them")),
            None => Ok(()),
        }
    }

    /// Everything that was read, as one snapshot.
    fn machine(mut self) -> Result<Snapshot, Error> {
        if let Some(snapshot) = self.snapshot.take_if(|_| self.parts.is_empty()) {
            return Ok(snapshot);
        }
        let parts = self.snapshot.take().into_iter().chain(self.parts.drain(..)).collect();
        let mut machine =
            merge::merge(parts).ok_or_else(|| self.error("there is nothing to read"))?;
        machine.origin.doubts.append(&mut self.doubts);
        machine.origin.fragments.append(&mut self.fragments);
        if let Some(cause) = self.damaged_matrix.take() {
            machine.paste = Fact::unreadable(Cause::Error, cause);
        }
        for sentences in [&mut machine.warnings, &mut machine.origin.doubts] {
            abridge(sentences);
        }

        for id in machine.gpus.items().iter().filter_map(|gpu| gpu.function.get()) {
            machine.pci.entry(id).or_insert_with(build::bare_gpu);
        }
        if !machine.pci.values().any(|function| function.is_gpu()) {
            return Err(self.error(error::without_gpus(&machine)));
        }
        let names_only_trouble =
            |source: &Source| matches!(source, Source::SmiError | Source::KernelLog);
        if machine.origin.sources.known().is_some_and(|all| all.iter().all(names_only_trouble)) {
            let warning =
                "only GPUs with errors are named, so nvidia-smi may number them differently";
            machine.warnings.push(warning.into());
        }
        if machine.gpus.items().is_empty() {
            machine.gpus = Fact::NotCollected;
        }
        machine.validate().map_err(|error| self.error(error))?;
        Ok(machine)
    }

    fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::BadSnapshot(format!("{}: {cause}", words::list(&self.titles)))
    }
}

/// Two machines in one text can disagree on every function.
fn abridge(sentences: &mut Vec<String>) {
    const MOST: usize = 12;
    *sentences = sentences.drain(..).unique().collect();
    if sentences.len() > MOST {
        let more = sentences.split_off(MOST - 1).len();
        sentences.push(format!("there are {more} more like these"));
    }
}
