//! A model of how NCCL will move data on a machine, and of what to set so that it avoids trouble.
//!
//! It follows the rules of NCCL's `src/graph/paths.cc`, `topo.cc` and `xml.cc`, and is a pure
//! function of the snapshot. In the functions that give advice, `checked` is the topology that has
//! test results: either the job's own, or a saved check of the same machine.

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
mod search;
pub(crate) mod setting;
mod settings;
mod tested;
#[cfg(test)]
mod tests;
mod totals;

pub(crate) use advice::Advice;
pub(crate) use change::{Change, VLLM_ADVICE, VLLM_FLAG};
pub(crate) use job::Job;
pub(crate) use pairs::{Connection, Reason, Transport};
pub(crate) use path::{PathType, PathTypes};
pub(crate) use search::Search;
pub(crate) use settings::Settings;
pub(crate) use tested::NcclTest;
pub(crate) use totals::Totals;
pub(crate) use {
    file::{FileCheck, FileDifference},
    job::Unread,
    nics::Preference,
    prediction::{Prediction, VERSIONS},
};
