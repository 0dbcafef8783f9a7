//! The syntax of a description. A syntax error is a bug in a test, so the parser panics.

use std::collections::BTreeSet;
use std::str::FromStr;

/// CPUs, nodes, GPUs or links.
pub type Set = BTreeSet<usize>;

/// Some words, and some `key=value` options.
pub struct Line<'a> {
    text: &'a str,
    words: Vec<&'a str>,
    pub options: Vec<(&'a str, &'a str)>,
}

impl<'a> Line<'a> {
    /// The lines that are neither empty nor only a comment.
    pub fn all(description: &'a str) -> impl Iterator<Item = Self> {
        description.lines().map(Self::new).filter(|line| !line.words.is_empty())
    }

    fn new(text: &'a str) -> Self {
        let text = text.split_once('#').map_or(text, |(text, _comment)| text);
        let words = text.split_whitespace().filter(|word| !word.contains('=')).collect();
        let options = text.split_whitespace().filter_map(|word| word.split_once('=')).collect();
        Self { text, words, options }
    }

    pub fn depth(&self) -> usize {
        (self.text.len() - self.text.trim_start().len()) / 2
    }

    pub fn word(&self, index: usize) -> &'a str {
        self.words.get(index).unwrap_or_else(|| panic!("too few words in {:?}", self.text))
    }

    pub fn option(&self, key: &str) -> Option<&'a str> {
        self.options.iter().rfind(|option| option.0 == key).map(|option| option.1)
    }

    pub fn reject(&self, what: &str) -> ! {
        panic!("cannot make sense of {what:?} in {:?}", self.text)
    }
}

pub fn number<T: FromStr>(text: &str) -> T {
    text.parse().unwrap_or_else(|_| panic!("{text:?} is not a number"))
}

pub fn hex(text: &str) -> u32 {
    u32::from_str_radix(text.trim_start_matches("0x"), 16)
        .unwrap_or_else(|_| panic!("{text:?} is not hexadecimal"))
}

pub fn flag(text: &str) -> bool {
    assert!(matches!(text, "yes" | "no"), "{text:?} is neither yes nor no");
    text == "yes"
}

/// Reads a list such as `0-3,6`, in the order written.
pub fn list<T: FromIterator<usize>>(text: &str) -> T {
    let spans = text.split_terminator(',').map(|span| span.split_once('-').unwrap_or((span, span)));
    spans.flat_map(|(first, last)| number(first)..=number(last)).collect()
}
