//! A model of how NCCL will move data on a machine, and of what to set so that it avoids trouble.
//!
//! It follows the rules of NCCL's `src/graph/paths.cc`, `topo.cc` and `xml.cc`, and is a pure
//! function of the snapshot. Where it advises, `checked` is the machine that has the results
//! of a test: the job's own, or a saved check of it.

mod advice;
mod change;
mod file;
mod job;
mod machine;
mod nics;
mod pairs;
mod path;
mod place;
mod prediction;
mod rates;
mod settings;
#[cfg(test)]
mod tests;

pub(crate) use advice::Advice;
pub(crate) use change::{Change, VLLM_ADVICE, VLLM_FLAG};
pub(crate) use file::{FileCheck, FileDifference, Unread};
pub(crate) use job::Job;
pub(crate) use nics::{Preference, Support};
pub(crate) use pairs::{Connection, Level, Reason, Totals, Transport};
pub(crate) use path::{PathType, PathTypes};
pub(crate) use prediction::Prediction;
pub(crate) use settings::Settings;

/// The releases whose rules these are.
pub(crate) const VERSIONS: [&str; 2] = ["2.23", "2.30"];
