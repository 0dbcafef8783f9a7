//! The `nccl` lines: what goes wrong in NCCL, and the variables under which it does not.

use std::env;
use std::fs::File;

use super::line::{Line, flag, number};
use crate::process::folder;

pub struct NcclFault {
    pub trouble: Trouble,
    call: String,
    rank: usize,
    once: bool,
    pub says: Option<String>,
    /// Any one of these spares it.
    unless: Vec<(String, String)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Trouble {
    Hang,
    Error,
    Wrong,
}

impl NcclFault {
    pub(super) fn parse(line: &Line<'_>) -> Self {
        let trouble = match line.word(1) {
            "hang" => Trouble::Hang,
            "error" => Trouble::Error,
            "wrong" => Trouble::Wrong,
            word => line.reject(word),
        };
        let variables = line.options.iter().filter(|(key, _)| key.starts_with("NCCL_"));
        Self {
            trouble,
            call: line.option("in").unwrap_or("ncclAllReduce").into(),
            rank: line.option("rank").map_or(0, number),
            once: line.option("once").is_some_and(flag),
            says: line.option("says").map(|words| words.replace('_', " ")),
            unless: variables.map(|&(name, value)| (name.into(), value.into())).collect(),
        }
    }

    pub fn strikes(&self, call: &str, rank: usize) -> bool {
        let is_set =
            |(name, value): &(String, String)| env::var(name).is_ok_and(|own| own == *value);
        let is_spent = || self.once && File::create_new(folder().join("nccl-struck")).is_err();
        self.call == call && self.rank == rank && !self.unless.iter().any(is_set) && !is_spent()
    }
}
