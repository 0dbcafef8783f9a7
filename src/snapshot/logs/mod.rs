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
pub(crate) use known::{Kind, Message, is_exception};
use serde::{Deserialize, Serialize};
pub(crate) use xid::{Xid, XidAction};

use super::BusId;
use crate::util::pattern::Pattern;

/// A message of the kernel about one PCI function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Logged {
    pub(crate) function: BusId,
    /// How many lines reported this event.
    pub(crate) times: u32,
    /// The first of them, without its prefix.
    pub(crate) line: String,
    /// Whether the log shows that the machine has booted again since the last of them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) rebooted: bool,
}

/// A line that a program printed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Line {
    /// The file that contains the line, if several files were read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) file: Option<String>,
    /// Its number in the file, from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) number: Option<u64>,
    pub(crate) text: String,
    /// Whether the log shows that the job continued after this line.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) survived: bool,
}

impl Logged {
    pub(crate) fn event(&self) -> Event {
        Event::of(&self.line)
    }
}

impl Line {
    /// Truncates a very long text, and hides anything that looks like a password or a key.
    pub(crate) fn new(text: &str) -> Self {
        const LONGEST: usize = 400;
        static SECRET: Pattern = Pattern::new(
            r#"( (?i: (?:token|secret|password|passwd|api.?key|access.?key|signature) ['"]? (?: = | ['"]:\ ? | ['"],\ ) ['"]? | bearer\x20 )
                 | \b(?:hf_|sk-|ghp_|AKIA) ) [\w+/.~%-]{8,}
               | (://) [\w.%-]+ : [[:graph:]&&[^@/]]+ @"#,
        );
        let text = SECRET.regex().replace_all(text.trim().as_bytes(), &b"${1}${2}***"[..]);
        Self {
            text: String::from_utf8_lossy(&text).chars().take(LONGEST).collect(),
            ..Self::default()
        }
    }
}
