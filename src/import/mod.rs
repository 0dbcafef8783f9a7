//! Reads what other tools say about a machine. Nothing here prints.
//!
//! Each format has a reader that recognises it in a text by its content. The reader returns a
//! snapshot in which all other facts are unknown. These snapshots, called parts, are merged into
//! one machine.

mod bug_report;
mod environment;
mod error_lines;
#[cfg(feature = "import")]
mod file;
mod found;
mod fragments;
mod hosts;
mod hwloc;
mod infer;

mod job;
mod log;
mod lspci;
pub(crate) mod matrix;
mod measured;
mod merge;
mod parts;
mod program_log;
mod readers;
#[cfg(feature = "import")]
mod reading;
mod smi;
#[cfg(all(test, feature = "import"))]
mod tests;

use crate::snapshot::build;
use crate::util::parse_error::ParseError;
use crate::util::xml;
#[cfg(feature = "import")]
pub(crate) use {
    file::{is_job_log, is_stdin, title},
    reading::{NamedHost, machines},
};
