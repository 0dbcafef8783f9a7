//! Finds the lines of a text that match a regular expression, faster than `regex` does.
//!
//! A DFA needs the state after one byte before it can read the next, so a normal search spends most
//! of its time waiting for the CPU's cache. This search splits the text into several parts, called
//! lanes, and reads one byte of each in turn. The CPU can then wait for all of them at once.

use std::array;
use std::ops::Range;

use regex_automata::MatchKind;
use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::pool::Pool;
use regex_automata::util::{start, syntax};

/// Four lanes were faster than two, three or six, on an AMD EPYC.
const LANES: usize = 4;

/// The memory for the states of the DFA, in bytes, for each thread. Real logs need about 1 MB.
const CACHE: usize = 16 << 20;

pub(super) struct LineFilter {
    dfa: DFA,
    caches: Pool<Option<Cache>>,
}

impl LineFilter {
    /// The syntax is that of [`Pattern`](crate::util::pattern::Pattern), without anchors.
    pub(super) fn new(pattern: &str) -> Self {
        Self::with_cache(pattern, CACHE)
    }

    fn with_cache(pattern: &str, bytes: usize) -> Self {
        // The DFA must not clear its cache when that is full, because the other lanes still hold
        // states from it. With this setting, it returns an error instead.
        let config = DFA::config()
            .match_kind(MatchKind::All)
            .cache_capacity(bytes)
            .minimum_cache_clear_count(Some(0));
        let dfa = DFA::builder()
            .configure(config)
            .syntax(syntax::Config::new().unicode(false).utf8(false).ignore_whitespace(true))
            .thompson(thompson::Config::new().utf8(false))
            .build(pattern);
        Self { dfa: dfa.expect("the tests use every pattern"), caches: Pool::new(|| None) }
    }

    /// The places of all lines that match, in order and without their line breaks.
    ///
    /// If the text fills the DFA's cache, this returns every line.
    pub(super) fn lines(&self, text: &[u8]) -> Vec<Range<usize>> {
        if !text.ends_with(b"\n") {
            return self.lines(&[text, b"\n"].concat());
        }
        let mut pooled = self.caches.get();
        let cache = pooled.get_or_insert_with(|| self.dfa.create_cache());
        let mut lines = self.search(text, cache).unwrap_or_else(|| {
            cache.reset(&self.dfa);
            memchr::memchr2_iter(b'\n', b'\r', text).map(|end| line_at(text, end)).collect()
        });
        // Lanes overlap, so two of them can find the same line.
        lines.retain(|line| !line.is_empty());
        lines.sort_by_key(|line| line.start);
        lines.dedup();
        lines
    }

    /// Returns `None` if the cache is full.
    fn search(&self, text: &[u8], cache: &mut Cache) -> Option<Vec<Range<usize>>> {
        // Each lane goes back to the start of a line, so one lane sees the whole of each line.
        let share = text.len().div_ceil(LANES);
        let own_start = |lane: usize| text.len().min(lane * share);
        let starts: [usize; LANES] = array::from_fn(|lane| line_at(text, own_start(lane)).start);
        let length = (0..LANES).map(|lane| own_start(lane + 1) - starts[lane]).max()?;
        let starts = starts.map(|start| start.min(text.len() - length));
        let parts = starts.map(|start| &text[start..][..length]);

        let fresh = self.dfa.start_state(cache, &start::Config::new()).ok()?;
        let (mut states, mut offset) = ([fresh; LANES], 0);
        let mut lines: [Vec<Range<usize>>; LANES] = Default::default();
        while let Some(event) = self.next_event(cache, parts, &mut states, offset) {
            for (lane, state) in states.iter_mut().enumerate() {
                *state = self.dfa.next_state(cache, *state, parts[lane][event]).ok()?;
                // The DFA reports a match when it has read the byte after it.
                if state.is_match() {
                    *state = fresh;
                    let at = starts[lane] + event;
                    if lines[lane].last().is_none_or(|last| last.end < at) {
                        lines[lane].push(line_at(text, at));
                    }
                }
            }
            offset = event + 1;
        }
        Some(lines.concat())
    }

    /// Advances all lanes to the next offset at which one of them has a match, or needs a state that
    /// is not yet in the cache. Nearly all time is spent here, so this loop does nothing else.
    #[inline(never)]
    fn next_event(
        &self,
        cache: &Cache,
        parts: [&[u8]; LANES],
        states: &mut [LazyStateID; LANES],
        from: usize,
    ) -> Option<usize> {
        let length = parts[0].len();
        let parts = parts.map(|part| &part[..length]);
        let mut current = *states;
        for offset in from..length {
            let mut next = current;
            for (state, part) in next.iter_mut().zip(parts) {
                *state = self.dfa.next_state_untagged(cache, *state, part[offset]);
                if state.is_tagged() {
                    *states = current;
                    return Some(offset);
                }
            }
            current = next;
        }
        None
    }
}

/// The line that contains the byte `at`. If that byte is a line break, this is the line that it
/// ends. A carriage return counts as a line break, because progress bars use it as one.
pub(super) fn line_at(text: &[u8], at: usize) -> Range<usize> {
    let start = memchr::memrchr2(b'\n', b'\r', &text[..at]).map_or(0, |end| end + 1);
    start..memchr::memchr2(b'\n', b'\r', &text[at..]).map_or(text.len(), |length| at + length)
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::util::pattern::Pattern;

    fn found<'a>(filter: &LineFilter, text: &'a str) -> Vec<&'a str> {
        filter.lines(text.as_bytes()).into_iter().map(|line| &text[line]).collect()
    }

    #[test]
    fn it_finds_the_lines_that_a_search_of_each_line_finds() {
        const SOURCE: &str = r"abc | c\ \d | bb [^\r\n]* aa";
        let (filter, pattern) = (LineFilter::new(SOURCE), Pattern::new(SOURCE));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let letters = ["aabbcc 1\n\r", "aaaaaaabbbbbbbccccccc    1111\n"][random.usize(..2)];
            let length = random.usize(..200);
            let text: String = (0..length)
                .map(|_| letters.as_bytes()[random.usize(..letters.len())] as char)
                .collect();

            let lines = text.split(['\n', '\r']).filter(|line| pattern.is_in(line)).collect_vec();
            assert_eq!(found(&filter, &text), lines, "{text:?}");
        }
    }

    #[test]
    fn a_full_cache_loses_no_line_and_the_next_text_is_filtered_again() {
        let filter = LineFilter::with_cache("a [ab]{12} c", 20_000);
        let mut random = fastrand::Rng::with_seed(1);
        let mut line = || String::from_iter((0..60).map(|_| random.char('a'..='b'))) + "\n";
        let text = String::from_iter((0..100).map(|_| line()));
        assert_eq!(found(&filter, &text), text.lines().collect_vec());
        assert_eq!(found(&filter, "ab\nabbbbbbbbbbbbc\nc\n"), ["abbbbbbbbbbbbc"]);
    }
}
