//! A regular expression that is compiled when it is first used.

use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};

/// Character classes match ASCII only. That is enough for logs, and keeps the regex small and fast.
/// White space in the pattern is ignored, so a space is written `\ `, and `#` starts a comment.
pub(crate) struct Pattern {
    source: &'static str,
    regex: OnceLock<Regex>,
}

impl Pattern {
    pub(crate) const fn new(source: &'static str) -> Self {
        Self { source, regex: OnceLock::new() }
    }

    pub(crate) fn regex(&self) -> &Regex {
        self.regex.get_or_init(|| {
            let regex =
                RegexBuilder::new(self.source).unicode(false).ignore_whitespace(true).build();
            regex.expect("the tests use every pattern")
        })
    }

    /// What its first group matches.
    pub(crate) fn group<'a>(&self, text: &'a str) -> Option<&'a str> {
        text.get(self.regex().captures(text.as_bytes())?.get(1)?.range())
    }

    pub(crate) fn is_in(&self, text: &str) -> bool {
        self.regex().is_match(text.as_bytes())
    }
}
