//! Reads what other tools say about a machine. Nothing here prints.
//!
//! Each format has a reader that finds it in a text by its content, and gives a snapshot in which
//! the rest is unknown. Those are merged into one machine.

mod bug_report;
mod build;
mod environment;
mod error;
mod error_lines;
#[cfg(feature = "import")]
mod file;
mod fragments;
mod hwloc;
mod infer;

mod log;
mod lspci;
pub(crate) mod matrix;
mod measured;
mod merge;
pub(crate) mod nccl;
mod parts;
mod program_log;
mod readers;
#[cfg(feature = "import")]
mod reading;
mod smi;
#[cfg(all(test, feature = "import"))]
mod tests;
mod xml;

pub(crate) use error::ParseError;
#[cfg(feature = "import")]
pub(crate) use file::{is_stdin, title};
