//! Reads what other tools say about a machine. Nothing here prints.
//!
//! Each format has a reader that finds it in a text by its content, and gives a snapshot in which
//! the rest is unknown. Those are merged into one machine.
//!
//! Without the feature `import`, only the formats that the probe and the answers need are read.

#[cfg(feature = "import")]
mod bug_report;
mod build;
#[cfg(feature = "import")]
mod environment;
mod error;
#[cfg(feature = "import")]
mod file;
#[cfg(feature = "import")]
mod fragments;
#[cfg(feature = "import")]
mod hwloc;
#[cfg(feature = "import")]
mod infer;
pub(crate) mod kernel_lines;
#[cfg(feature = "import")]
mod log;
#[cfg(feature = "import")]
mod lspci;
pub(crate) mod matrix;
#[cfg(feature = "import")]
mod measured;
#[cfg(feature = "import")]
mod merge;
pub(crate) mod nccl;
#[cfg(feature = "import")]
mod parts;
#[cfg(feature = "import")]
mod program_log;
#[cfg(feature = "import")]
mod readers;
#[cfg(feature = "import")]
mod reading;
#[cfg(feature = "import")]
mod smi;
#[cfg(all(test, feature = "import"))]
mod tests;
mod xml;

pub(crate) use error::ParseError;
#[cfg(feature = "cli")]
pub(crate) use file::{is_stdin, title};
