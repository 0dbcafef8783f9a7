//! What a source gives: a machine, and the matrix as it was pasted if there was one.

use std::path::PathBuf;

use super::output;
use super::status::{CliError, Result};
use crate::answers::matrix::Machine;
use crate::import::Reading;
use crate::import::matrix::Paste;
pub(super) use crate::import::{is_stdin, title};
use crate::snapshot::Snapshot;
use crate::topology::Topology;

/// A matrix is kept as it was pasted, since it can be shown even where no tree has its labels.
pub(super) enum Input {
    Snapshot(Box<Snapshot>),
    Paste(Paste),
}

/// When a command takes a pasted matrix as it is, rather than the machine that is made of it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AsPasted {
    Never,
    /// If nothing else was found beside it.
    IfAlone,
    /// The same, and it must have every row.
    IfAloneAndWhole,
    /// Whatever was found beside it, and it must have every row.
    Always,
}

impl Input {
    /// Reads files about one machine, and gives their warnings.
    pub(super) fn read(paths: &[PathBuf], as_pasted: AsPasted) -> Result<Self> {
        let mut reading = reading(paths)?;
        if let (AsPasted::Always, Some(error)) = (as_pasted, &reading.damaged_matrix) {
            return Err(CliError::usage(format!("{}, {error}", titles(paths))));
        }
        let takes_paste = match as_pasted {
            AsPasted::Never => false,
            AsPasted::IfAlone | AsPasted::IfAloneAndWhole => reading.is_one_matrix(),
            AsPasted::Always => !reading.pastes.is_empty() && !reading.has_snapshot(),
        };
        if !takes_paste {
            return Ok(Self::Snapshot(with_warnings(reading.machine()?).into()));
        }

        reading.warnings().for_each(|warning| output::warn(warning));
        let with_nvlink = reading.pastes.iter().position(|paste| paste.matrix.knows_nvlink);
        let paste = reading.pastes.swap_remove(with_nvlink.unwrap_or(0));
        match &paste.cut {
            Some(cut) if as_pasted == AsPasted::IfAlone => output::warn(&cut.as_warning()),
            Some(cut) => return Err(CliError::usage(format!("{}, {cut}", titles(paths)))),
            None => {}
        }
        Ok(Self::Paste(paste))
    }

    pub(super) fn snapshot(&self) -> Option<&Snapshot> {
        if let Self::Snapshot(snapshot) = self { Some(snapshot) } else { None }
    }

    pub(super) fn machine(&self) -> Result<Machine<'_>> {
        Ok(match self {
            Self::Snapshot(snapshot) => Machine::Mapped(Topology::new(snapshot)?),
            Self::Paste(paste) => Machine::Pasted(&paste.matrix),
        })
    }
}

/// The machine that files describe together. Its warnings are given.
pub(super) fn snapshot(paths: &[PathBuf]) -> Result<Snapshot> {
    Ok(with_warnings(reading(paths)?.machine()?))
}

/// Gives a snapshot's warnings, and hands it on.
pub(super) fn with_warnings(snapshot: Snapshot) -> Snapshot {
    snapshot.warnings().for_each(output::warn);
    snapshot
}

fn reading(paths: &[PathBuf]) -> Result<Reading> {
    let mut reading = Reading::default();
    for path in paths {
        reading = reading.join(Reading::of_file(path)?)?;
    }
    Ok(reading)
}

/// What to call files in a message.
pub(super) fn titles(paths: &[PathBuf]) -> String {
    crate::util::words::list(paths.iter().map(|path| title(path)))
}
