//! The library's one error type.

use std::io;
use std::path::PathBuf;

/// Why a question could not be answered.
///
/// A single device or driver call that fails is not an error. It is recorded in the snapshot, and
/// the rest of the answer is still valid.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The machine has no NVIDIA GPU.
    #[error("no NVIDIA GPU was found")]
    NoGpu,

    /// A file or folder could not be read.
    #[error("cannot read {}: {source}", path.display())]
    #[non_exhaustive]
    Read {
        /// What was being read.
        path: PathBuf,
        /// What went wrong.
        source: io::Error,
    },

    /// A file could not be written. What it held before is intact.
    #[error("cannot write {}: {source}", path.display())]
    #[non_exhaustive]
    Write {
        /// What was being written.
        path: PathBuf,
        /// What went wrong.
        source: io::Error,
    },

    /// A snapshot is truncated, inconsistent, not a topo snapshot at all, or newer than this
    /// library.
    #[error("{0}")]
    BadSnapshot(String),

    /// A text does not have the expected format. The message says why.
    #[error("{0}")]
    BadInput(String),

    /// The machine cannot give what was asked for, such as the requested number of healthy GPUs.
    #[error("{0}")]
    Unavailable(String),

    /// A machine has too many devices for an answer about every pair.
    #[error("{0}")]
    TooLarge(String),

    /// A name matches no device or example. The message lists the valid names.
    #[error("{0}")]
    UnknownName(String),

    /// The live test was asked for in a program that does not call
    /// [`serve_live_test`](crate::serve_live_test).
    #[error("the live test needs main() to begin with gpu_topo::serve_live_test()")]
    NotServing,
}
