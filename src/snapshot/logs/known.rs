//! The messages whose cause is known. `data/messages.tsv` is the table, with its sources.

use std::sync::LazyLock;

use crate::util::table;

use super::Line;

/// A row of the table.
#[derive(Debug, PartialEq)]
pub(crate) struct Message {
    /// What a line must hold. ` ... ` stands for any text between two parts.
    pub(crate) words: &'static str,
    /// The name of the finding that it shows by itself.
    pub(crate) code: Option<&'static str>,
    /// Whether healthy runs print it too.
    pub(crate) is_harmless: bool,
    /// The variable that gets NCCL round it, and its value.
    pub(crate) setting: Option<(&'static str, &'static str)>,
    pub(crate) cause: &'static str,
    pub(crate) fix: &'static str,
}

static ALL: LazyLock<Vec<Message>> = LazyLock::new(|| {
    let message = |[words, code, setting, cause, fix, _source]: [&'static str; 6]| Message {
        words,
        code: table::cell(code).filter(|&code| code != "harmless"),
        is_harmless: code == "harmless",
        setting: setting.split_once('='),
        cause,
        fix,
    };
    table::rows(include_str!("../../../data/messages.tsv")).map(message).collect()
});

impl Message {
    pub(crate) fn all() -> &'static [Self] {
        &ALL
    }

    /// The first row that a line fits.
    pub(crate) fn of(line: &str) -> Option<&'static Self> {
        ALL.iter().find(|message| message.fits(line))
    }

    /// The first of some lines whose cause is known.
    pub(crate) fn among<'a>(lines: impl IntoIterator<Item = &'a Line>) -> Option<&'static Self> {
        lines.into_iter().filter_map(|line| Self::of(&line.text)).find(|one| !one.is_harmless)
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &'static str> {
        self.words.split(" ... ")
    }

    fn fits(&self, line: &str) -> bool {
        self.parts().try_fold(line, |rest, part| Some(rest.split_once(part)?.1)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::answers::check::Code;

    #[test]
    fn every_row_is_found_by_its_own_words_and_names_a_finding() {
        for message in Message::all() {
            assert_eq!(Message::of(message.words), Some(message));
            assert!(message.code.is_none_or(|name| Code::named(name).is_some()), "{message:?}");
        }
    }

    /// An anonymous snapshot of format 3 kept nothing of a message but these words.
    #[test]
    fn the_words_that_a_release_stored_still_name_a_fault() {
        let stored = "creating shared memory segment|(NVLS) Multicast memory|Call to ibv_reg_mr|\
            Call to ibv_create_|no socket interface found|P2P is disabled between NVLINK|\
            don't match with driver version|Invalid value when checking the pattern";
        for words in stored.split('|') {
            assert!(Message::of(words).is_some_and(|message| message.code.is_some()), "{words}");
        }
    }
}
