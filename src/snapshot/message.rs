//! The messages whose cause is known. `data/messages.tsv` is the table, with its sources.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// A known message that a text holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Quoted {
    /// The words by which it is known.
    pub(crate) words: String,
    /// Its first line. An anonymous snapshot has none.
    pub(crate) line: Option<String>,
}

/// A row of the table.
pub(crate) struct Message {
    pub(crate) words: &'static str,
    /// The name of the fault that it shows by itself.
    pub(crate) code: Option<&'static str>,
    /// The variable that gets NCCL round it, and its value.
    pub(crate) setting: Option<(&'static str, &'static str)>,
    pub(crate) cause: &'static str,
    pub(crate) fix: &'static str,
}

const TABLE: &str = include_str!("../../data/messages.tsv");

impl Message {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        TABLE.lines().filter(|row| !row.starts_with('#')).filter_map(|row| {
            let (words, code, setting, cause, fix, _source) = row.split('\t').collect_tuple()?;
            Some(Self {
                words,
                code: (code != "-").then_some(code),
                setting: setting.split_once('='),
                cause,
                fix,
            })
        })
    }

    pub(crate) fn among(lines: &[impl AsRef<str>]) -> Option<Self> {
        Self::all().find(|message| lines.iter().any(|line| line.as_ref().contains(message.words)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::answers::check::Code;

    #[test]
    fn every_row_is_found_by_its_own_words_and_names_a_finding() {
        assert_eq!(
            Message::all().count(),
            TABLE.lines().filter(|row| !row.starts_with('#')).count()
        );
        for Message { words, code, cause, .. } in Message::all() {
            assert_eq!(Message::among(&[words]).unwrap().cause, cause);
            assert!(code.is_none_or(|name| Code::named(name).is_some()), "{words}");
        }
    }
}
