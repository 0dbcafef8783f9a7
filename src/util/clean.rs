//! Undoes what editors, terminals, logs, JSON and web pages do to a text.

use std::borrow::Cow;

use memchr::memmem;

/// What syslog, `cat -v`, shells and Markdown write in place of a character.
const SUBSTITUTES: [(&str, &str); 10] = [
    ("#011", "\t"),
    ("#012", "\n"),
    ("#033", "\x1b"),
    ("^I", "\t"),
    ("^[", "\x1b"),
    ("\u{241b}", "\x1b"),
    ("\\033", "\x1b"),
    ("\\e[", "\x1b["),
    ("\\_", "_"),
    ("\\[", "["),
];

/// Restores the text as its tool wrote it, as far as possible.
pub(crate) fn clean(text: &str) -> Cow<'_, str> {
    /// A log line in JSON, quoted in more JSON, has two layers of escapes.
    const LAYERS: usize = 3;
    let mut text = without_nul(text);
    for _ in 0..LAYERS {
        if has_escapes(&text) {
            text = text.split_inclusive('\n').map(without_escapes).collect::<String>().into();
        }
    }
    let is_xml = ["<topology", "<system", "<nvidia_smi_log"].iter().any(|root| has(&text, root));
    let html =
        ["&lt;", "&gt;", "&nbsp;", "&#", "<br", "<BR", "<p>", "<pre", "<code", "<td", "<div"];
    if !is_xml && html.iter().any(|mark| has(&text, mark)) {
        text = html_escape::decode_html_entities(&without_tags(&text)).into_owned().into();
    }
    for (substitute, character) in SUBSTITUTES {
        if has(&text, substitute) {
            text = text.replace(substitute, character).into();
        }
    }
    if !text.is_ascii() || memchr::memchr2(b'\r', 0x1b, text.as_bytes()).is_some() {
        text = visible(&text).into();
    }
    if has(&text, "[0m") || has(&text, "[4m") {
        text = without_bare_styles(&text).into();
    }
    text
}

/// The part of [`clean`] that is safe for JSON: it leaves escapes and entities in strings alone.
pub(crate) fn plain_characters(text: &str) -> String {
    visible(&without_nul(text))
}

fn has(text: &str, part: &str) -> bool {
    memmem::find(text.as_bytes(), part.as_bytes()).is_some()
}

fn has_escapes(text: &str) -> bool {
    has(text, "\\n") || has(text, "\\t")
}

/// UTF-16 without a byte-order mark arrives with a NUL beside every character.
pub(crate) fn without_nul(text: &str) -> Cow<'_, str> {
    if has(text, "\0") { text.replace('\0', "").into() } else { text.into() }
}

/// Removes terminal style codes, such as `[4m`, that have lost their escape character.
fn without_bare_styles(text: &str) -> String {
    let mut pieces = text.split('[');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let after = piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        match after.strip_prefix('m') {
            Some(rest) if after.len() < piece.len() => plain.push_str(rest),
            _ => plain.extend(["[", piece]),
        }
    }
    plain
}

/// A line without the marks of quoted mail or of a patch, and without white space at its ends.
pub(crate) fn unquoted(line: &str) -> &str {
    line.trim_start_matches(['>', '+', ' ', '\t']).trim_end()
}

/// Replaces typographic spaces, dashes, quotes and line breaks with ASCII, and drops invisible
/// characters.
fn visible(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\r' if matches!(characters.peek(), Some('\r' | '\n')) => {}
            '\r' => plain.push('\n'),
            '\x1b' if characters.next_if_eq(&'[').is_some() => {
                while characters.next_if(|c| c.is_ascii_digit() || ";?".contains(*c)).is_some() {}
                characters.next_if(char::is_ascii_alphabetic);
            }
            '\0'..='\x7f' => plain.push(character),
            '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {}
            '\u{2010}'..='\u{2013}' | '\u{2212}' => plain.push('-'),
            '\u{2014}' | '\u{2015}' if plain.ends_with(|c: char| c.is_ascii_digit()) => {
                plain.push('-')
            }
            '\u{2014}' => plain.push_str("--"),
            '\u{201c}' | '\u{201d}' => plain.push('"'),
            // A byte that was not UTF-8 is most often the non-breaking space of Windows.
            char::REPLACEMENT_CHARACTER => plain.push(' '),
            _ if character.is_whitespace() => plain.push(' '),
            _ => plain.push(character),
        }
    }
    plain
}

/// Expands the escapes in a line that holds a text as a JSON or Python string.
fn without_escapes(line: &str) -> Cow<'_, str> {
    if !has_escapes(line) {
        return line.into();
    }
    let mut text = String::with_capacity(line.len());
    let mut rest = line;
    while let Some((before, escape)) = rest.split_once('\\') {
        let coded = |digits: usize| {
            let code = u32::from_str_radix(escape.get(1..=digits)?, 16).ok()?;
            Some((char::from_u32(code)?, 1 + digits))
        };
        let (character, length) = match escape.as_bytes().first() {
            Some(b'n') => Some(('\n', 1)),
            Some(b'r') => Some(('\r', 1)),
            Some(b't') => Some(('\t', 1)),
            Some(b'u') => coded(4),
            Some(b'x') => coded(2),
            Some(&byte @ (b'"' | b'\'' | b'\\' | b'/')) => Some((byte.into(), 1)),
            _ => None,
        }
        .unwrap_or(('\\', 0));
        text.push_str(before);
        text.push(character);
        rest = &escape[length..];
    }
    (text + rest).into()
}

/// Removes HTML tags. Only known formatting tags are removed, because tools themselves write
/// `<inactive>` and `<access denied>`.
fn without_tags(html: &str) -> String {
    const BREAKS: [&str; 4] = ["br", "p", "div", "tr"];
    const CELLS: [&str; 2] = ["td", "th"];
    const OTHERS: &str = "a b code em font i pre span strong table tbody thead tt u";
    let mut pieces = html.split('<');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (tag, after) = piece.split_once('>').unwrap_or_default();
        let name = tag.trim_matches('/').split(' ').next().unwrap_or(tag);
        let is = |known: &str| known.eq_ignore_ascii_case(name);
        let opens = !tag.starts_with('/');
        if !BREAKS.into_iter().chain(CELLS).chain(OTHERS.split(' ')).any(is) {
            text.extend(["<", piece]);
            continue;
        }
        let has_break = after.starts_with(['\r', '\n']) || text.ends_with('\n') && !is("br");
        if opens && BREAKS.into_iter().any(is) && !has_break {
            text.push('\n');
        } else if opens && CELLS.into_iter().any(is) {
            text.push('\t');
        }
        text.push_str(after);
    }
    text
}
