//! Finds the few lines of a log that may matter. One regular expression does that, so all other
//! lines cost only its search.

use std::borrow::Cow;
use std::num::NonZero;
use std::ops::Range;
use std::sync::{LazyLock, mpsc};
use std::thread;

use itertools::Itertools;

use super::benchmark;
use super::content::Content;
use super::line_filter::{LineFilter, line_at};
use crate::import::error_lines;
use crate::snapshot::logs::nccl;
use crate::util::clean::{clean, unquoted};

/// A long text is searched in pieces of this many bytes, by several threads.
const PIECE: usize = 128 << 10;

/// More threads would only wait for the one that reads the lines.
const MOST_THREADS: usize = 4;

/// Finds the lines that may matter. It also matches unusual spaces, such as a no-break space, so
/// that those lines are cleaned and then examined.
static MARKS: LazyLock<LineFilter> = LazyLock::new(|| {
    let facts = nccl::FACTS.iter().map(|words| words.replace(' ', r"\x20")).join("|");
    let source = format!(
        r"{} | {} | INFO\ ({facts}) | \ via\ [A-Z]+\d?[A-Z]*/ | \ set\ by\ environment | \ n[rR]anks\ \d
        | host\ +:\x20 | \(local_rank:\x20 | Xid\ \( | \xA0 | \xEF\xBF\xBD | &nbsp;",
        error_lines::marks(),
        benchmark::MARKS
    );
    LineFilter::new(&source)
});

/// What was found in one piece of a text.
pub(super) struct Piece<'a> {
    pub(super) marked: Vec<MarkedLine<'a>>,
    pub(super) newlines: u64,
}

/// A line that may matter.
pub(super) struct MarkedLine<'a> {
    /// Its number within its piece, from 0.
    pub(super) number: u64,
    /// Its cleaned text. A line with escaped line breaks becomes several, with the same number.
    pub(super) text: Cow<'a, str>,
    pub(super) content: Content,
    /// All the text that follows it.
    pub(super) rest: &'a [u8],
}

/// Calls `read` with each piece of the text, in order, while other threads search the next pieces.
pub(super) fn search(text: &[u8], mut read: impl FnMut(Piece<'_>)) {
    let places = split(text);
    if places.len() < 2 {
        return read(Piece::at(text, 0..text.len()));
    }
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS);
    thread::scope(|scope| {
        let start_thread = |first: usize| {
            let (sender, receiver) = mpsc::channel();
            let own_places = places.iter().skip(first).step_by(threads);
            // If the thread cannot start, its channel closes, and its pieces are searched below.
            let _ = thread::Builder::new().spawn_scoped(scope, move || {
                for place in own_places {
                    let _ = sender.send(Piece::at(text, place.clone()));
                }
            });
            receiver
        };
        let receivers = (0..threads).map(start_thread).collect_vec();
        for (place, receiver) in places.iter().zip(receivers.iter().cycle()) {
            read(receiver.recv().unwrap_or_else(|_| Piece::at(text, place.clone())));
        }
    });
}

/// Splits a text after line breaks.
fn split(text: &[u8]) -> Vec<Range<usize>> {
    let (mut places, mut start) = (Vec::new(), 0);
    while start < text.len() {
        let last_line = line_at(text, text.len().min(start + PIECE));
        let end = text.len().min(last_line.end + 1);
        places.push(start..end);
        start = end;
    }
    places
}

impl<'a> Piece<'a> {
    fn at(text: &'a [u8], place: Range<usize>) -> Self {
        let (piece, text) = (&text[place.clone()], &text[place.start..]);
        // Editors do not count a carriage return as the end of a line.
        let newlines_in = |part: &[u8]| memchr::memchr_iter(b'\n', part).count() as u64;
        let lines = MARKS.lines(piece);
        let (mut marked, mut number, mut counted) = (Vec::with_capacity(lines.len()), 0, 0);
        for line in lines {
            number += newlines_in(&piece[counted..line.start]);
            counted = line.end;
            let rest = &text[line.end..];
            let mut add = |text: Cow<'a, str>| {
                marked.push(MarkedLine { number, content: Content::of(&text), text, rest });
            };
            let raw = &piece[line];
            match str::from_utf8(raw) {
                Ok(plain) if !needs_cleaning(plain) => add(unquoted(plain).into()),
                _ => {
                    for cleaned in clean(&String::from_utf8_lossy(raw)).lines() {
                        add(unquoted(cleaned).to_owned().into());
                    }
                }
            }
        }
        Self { marked, newlines: number + newlines_in(&piece[counted..]) }
    }
}

/// Whether a line may contain colour codes, escapes, markup or unusual spaces.
fn needs_cleaning(line: &str) -> bool {
    let is_suspect = |byte: u8, next: u8| {
        let is_alone = !byte.is_ascii() | matches!(byte, 0x1b | b'\\' | b'&' | b'#' | b'^');
        let is_tag = (byte == b'<') & ((next == b'/') | (next == b'b'));
        is_alone | is_tag | ((byte == b'0') & (next == b'm'))
    };
    // Without early exits, the compiler can test many bytes at once.
    let bytes = line.as_bytes();
    let pairs = bytes.iter().zip(bytes.get(1..).unwrap_or_default());
    pairs.fold(!line.is_ascii(), |found, (&byte, &next)| found | is_suspect(byte, next))
}
