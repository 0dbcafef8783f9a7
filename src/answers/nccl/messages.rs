//! The messages of NCCL whose cause is known. `data/messages.tsv` is the table, with its sources.

use itertools::Itertools;

pub(crate) struct Message {
    /// The variable that gets round it, and its value.
    pub(super) setting: Option<(&'static str, &'static str)>,
    pub(crate) cause: &'static str,
    pub(crate) fix: &'static str,
}

fn rows() -> impl Iterator<Item = &'static str> {
    include_str!("../../../data/messages.tsv").lines().filter(|row| !row.starts_with('#'))
}

impl Message {
    pub(crate) fn among(lines: &[String]) -> Option<Self> {
        rows().find_map(|row| {
            let (words, setting, cause, fix, _source) = row.split('\t').collect_tuple()?;
            let is_said = lines.iter().any(|line| line.contains(words));
            is_said.then(|| Self { setting: setting.split_once('='), cause, fix })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_found_by_its_own_words() {
        for row in rows() {
            let words = row.split('\t').next().unwrap();
            assert!(row.contains(Message::among(&[words.into()]).unwrap().cause), "{words}");
        }
    }
}
