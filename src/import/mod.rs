//! Reads what other tools say about a machine. Nothing here prints.
//!
//! Each format has a reader that finds it in a text by its content, and gives a snapshot in which
//! the rest is unknown. [`Reading`] gathers those, and merges them into one machine.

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
mod scan;
mod smi;
#[cfg(test)]
mod tests;
mod xml;

use std::path::Path;

pub(crate) use error::ParseError;
pub(crate) use file::{is_stdin, title};
use itertools::Itertools;
use matrix::Paste;

use crate::Error;
use crate::snapshot::{Fact, Snapshot, Source};

/// The machine of a file, in whatever format. `-` is standard input.
pub(crate) fn load(path: &Path) -> Result<Snapshot, Error> {
    Reading::of_file(path)?.machine()
}

/// What one or more texts say about one machine.
#[derive(Default)]
pub(crate) struct Reading {
    /// What to call the texts in a message.
    titles: Vec<String>,
    /// A snapshot of topo's own.
    snapshot: Option<Snapshot>,
    parts: Vec<Snapshot>,
    pub(crate) pastes: Vec<Paste>,
    /// Why a matrix that was found could not be read.
    pub(crate) damaged_matrix: Option<ParseError>,
    /// What was found, but cut off or damaged beyond use.
    errors: Vec<ParseError>,
    /// Trouble that was found without its owner.
    fragments: Vec<ParseError>,
    warnings: Vec<String>,
    doubts: Vec<String>,
}

impl Reading {
    pub(crate) fn of_file(path: &Path) -> Result<Self, Error> {
        let (bytes, damage) = file::read(path)?;
        let mut reading = Self::of_text(&crate::util::files::decode(&bytes), &title(path))?;
        reading.doubts.extend(damage.map(|damage| format!("{}: {damage}", title(path))));
        Ok(reading)
    }

    fn of_text(text: &str, title: &str) -> Result<Self, Error> {
        let mut reading = Self { titles: vec![title.into()], ..Self::default() };
        let as_snapshot = || {
            Snapshot::from_json(text)
                .map_err(|error| Error::BadSnapshot(format!("{title}: {error}")))
        };
        if Snapshot::is_in(text) {
            return Ok(Self { snapshot: Some(as_snapshot()?), ..reading });
        }
        reading.add_text(text);
        if reading.parts.is_empty() && reading.pastes.is_empty() {
            let error = match reading.errors.iter().chain(&reading.fragments).next() {
                Some(error) => error.clone(),
                None if text.trim_start().starts_with('{') && !text.contains("GPU0") => {
                    return Ok(Self { snapshot: Some(as_snapshot()?), ..reading });
                }
                None => ParseError::unrecognised(text, "a machine in any format that topo reads"),
            };
            return Err(Error::BadSnapshot(format!("{title}, {error}")));
        }
        for error in reading.errors.drain(..) {
            reading.doubts.push(format!("{title}, {error}; that part is left out"));
        }
        for paste in reading.pastes.iter().filter(|paste| paste.others > 0) {
            let count = paste.others + 1;
            reading.warnings.push(format!("{title} holds {count} matrices; this is the first"));
        }
        Ok(reading)
    }

    /// Adds the reading of another text about the same machine.
    pub(crate) fn join(mut self, other: Self) -> Result<Self, Error> {
        self.titles.extend(other.titles);
        if self.snapshot.is_some() && other.snapshot.is_some() {
            return Err(self.error("two snapshots cannot be merged; `topo diff` compares them"));
        }
        self.snapshot = self.snapshot.or(other.snapshot);
        self.damaged_matrix = self.damaged_matrix.or(other.damaged_matrix);
        self.parts.extend(other.parts);
        self.pastes.extend(other.pastes);
        self.fragments.extend(other.fragments);
        self.warnings.extend(other.warnings);
        self.doubts.extend(other.doubts);
        Ok(self)
    }

    /// Whether it is a snapshot of topo's own, or holds one.
    pub(crate) fn has_snapshot(&self) -> bool {
        self.snapshot.is_some()
    }

    /// Whether a matrix is all that was found.
    pub(crate) fn is_one_matrix(&self) -> bool {
        self.pastes.len() == 1 && self.parts.is_empty() && self.snapshot.is_none()
    }

    /// What holds for the texts, whatever is made of them.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = &String> {
        self.warnings.iter().chain(&self.doubts)
    }

    /// Everything that was read, as one snapshot.
    pub(crate) fn machine(mut self) -> Result<Snapshot, Error> {
        if self.parts.is_empty()
            && self.pastes.is_empty()
            && let Some(snapshot) = self.snapshot
        {
            return Ok(snapshot);
        }
        let is_alone = self.is_one_matrix();
        for paste in &self.pastes {
            match infer::machine(&paste.matrix) {
                Ok(part) => self.parts.push(part),
                Err(conflict) if is_alone => return Err(self.error(conflict)),
                Err(conflict) => self.doubts.push(format!("{conflict}; it is left out")),
            }
            self.warnings.extend(paste.cut.iter().map(|cut| cut.as_warning()));
        }
        let parts = self.snapshot.take().into_iter().chain(self.parts.drain(..)).collect();
        let mut machine = merge::merge(parts).unwrap_or_else(|| Snapshot::blank(<_>::default()));
        machine.warnings.append(&mut self.warnings);
        machine.origin.doubts.append(&mut self.doubts);
        machine.origin.fragments.extend(self.fragments.iter().map(|error| error.cause.clone()));
        for sentences in [&mut machine.warnings, &mut machine.origin.doubts] {
            abridge(sentences);
        }

        for id in machine.gpus.items().iter().filter_map(|gpu| gpu.function.get()) {
            machine.pci.entry(id).or_insert_with(build::bare_gpu);
        }
        if !machine.pci.values().any(|function| function.is_gpu()) {
            return Err(self.error(error::without_gpus(&machine)));
        }
        if machine.origin.sources.items().first() >= Some(&Source::SmiError) {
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
        Error::BadSnapshot(format!("{}: {cause}", crate::util::words::list(&self.titles)))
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
