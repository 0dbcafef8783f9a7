//! What the kernel, NCCL and other programs have logged, and how to read it.
//!
//! A snapshot keeps the lines themselves. The probe and the readers of files use these parsers to
//! choose which lines to keep, and the rules use them to interpret those.

mod event;
pub(crate) mod kernel;
mod known;
pub(crate) mod nccl;
mod xid;

pub(crate) use event::Event;
pub(crate) use known::Message;
use serde::{Deserialize, Serialize};
pub(crate) use xid::{Xid, XidAction};

use super::BusId;

/// A message of the kernel about one PCI function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Logged {
    pub(crate) function: BusId,
    /// How many lines of this kind there were.
    pub(crate) times: u32,
    /// The first of them, without its prefix.
    pub(crate) line: String,
    /// Whether the log shows that the machine has booted again since the last of them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) rebooted: bool,
}

/// A line that a program printed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Line {
    /// Its number in the file, from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) number: Option<u64>,
    pub(crate) text: String,
}

impl Logged {
    pub(crate) fn event(&self) -> Event {
        Event::of(&self.line)
    }
}

impl Line {
    /// Keeps the start of a text that is very long.
    pub(crate) fn new(text: &str) -> Self {
        const LONGEST: usize = 400;
        Self { number: None, text: text.trim().chars().take(LONGEST).collect() }
    }
}
