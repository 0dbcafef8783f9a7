//! Finds an XML document in a text, and parses it within bounds.
//!
//! Only the root element is parsed. So a DOCTYPE is never read, and no entity can be declared.

use std::ops::Range;

use memchr::memmem;
use roxmltree::{Document, Node, ParsingOptions};

use super::parse_error::ParseError;

/// The parser is recursive, so nesting is limited to protect the stack. Real files have fewer than
/// 30 levels.
const MAX_NESTING: usize = 100;
/// A machine with 8,192 CPUs needs a tenth of this.
const MAX_NODES: u32 = 2_000_000;

/// A format, known by its root element and the first child of that.
#[derive(Clone, Copy)]
pub(crate) struct Dialect {
    /// The format's name in error messages.
    pub(crate) name: &'static str,
    pub(crate) root: &'static str,
    pub(crate) child: &'static str,
}

impl Dialect {
    /// The byte range of the first document of this format. If it is never closed, the range runs
    /// to the end of the text.
    pub(crate) fn find(self, text: &str) -> Option<Range<usize>> {
        let child = opening(text, self.child, opening(text, self.root, 0)?)?;
        // Prose can mention the root element before the document starts.
        let start = memmem::rfind(&text.as_bytes()[..child], format!("<{}", self.root).as_bytes())?;
        let closing = format!("</{}>", self.root);
        let length = memmem::find(&text.as_bytes()[start..], closing.as_bytes());
        Some(start..length.map_or(text.len(), |length| start + length + closing.len()))
    }

    pub(crate) fn parse(self, text: &str) -> Result<Xml<'_>, ParseError> {
        let Some(span) = self.find(text) else {
            return Err(ParseError::at(text, 0, format!("it holds no {}", self.name)));
        };
        let body = &text[span.clone()];
        let error = |offset: usize, what: &str| {
            ParseError::at(text, offset, format!("the {} {what}", self.name))
        };
        if !body.ends_with(&format!("</{}>", self.root)) {
            return Err(error(text.trim_end().len(), "is cut off"));
        }
        if let Some(offset) = too_deep(body) {
            let what = format!("nests deeper than the limit of {MAX_NESTING}");
            return Err(error(span.start + offset, &what));
        }
        let options = ParsingOptions { nodes_limit: MAX_NODES, ..ParsingOptions::default() };
        match Document::parse_with_options(body, options) {
            Ok(document) => Ok(Xml { text, start: span.start, document }),
            Err(cause) => {
                let mut error = error(span.start, &format!("is damaged: {}", describe(&cause)));
                error.line += cause.pos().row as usize - 1;
                Err(error)
            }
        }
    }
}

/// A document, and the text around it.
pub(crate) struct Xml<'a> {
    text: &'a str,
    start: usize,
    document: Document<'a>,
}

impl<'a> Xml<'a> {
    pub(crate) fn root(&self) -> Node<'_, 'a> {
        self.document.root_element()
    }

    pub(crate) fn error(&self, element: Node<'_, '_>, cause: impl Into<String>) -> ParseError {
        ParseError::at(self.text, self.start + element.range().start, cause)
    }
}

pub(crate) fn children<'a, 'i>(
    element: Node<'a, 'i>,
    tag: &'static str,
) -> impl Iterator<Item = Node<'a, 'i>> {
    element.children().filter(move |child| child.has_tag_name(tag))
}

pub(crate) fn number(element: Node<'_, '_>, attribute: &str) -> Option<u32> {
    element.attribute(attribute)?.parse().ok()
}

/// Where the first element with this tag starts, at or after `from`.
fn opening(text: &str, tag: &str, from: usize) -> Option<usize> {
    let (bytes, mark) = (text.as_bytes(), format!("<{tag}"));
    let mut starts = memmem::find_iter(&bytes[from..], &mark).map(|start| from + start);
    starts.find(|start| bytes.get(start + mark.len()).is_some_and(|next| b" \t\n>".contains(next)))
}

/// The parser's message, without a position that counts from the root element.
fn describe(error: &roxmltree::Error) -> String {
    let message = error.to_string().replace(&format!(" at {}", error.pos()), "");
    message.chars().take(100).collect()
}

/// Where the nesting passes its limit, if it does.
fn too_deep(body: &str) -> Option<usize> {
    let (mut depth, mut position) = (0usize, 0);
    loop {
        position += body[position..].find('<')?;
        let rest = &body[position..];
        let skipped = [("<!--", "-->"), ("<![CDATA[", "]]>"), ("<?", "?>")];
        if let Some((start, end)) = skipped.iter().find(|(start, _)| rest.starts_with(start)) {
            position += start.len() + rest[start.len()..].find(end)?;
            continue;
        }
        let tag = &rest[..tag_length(rest)?];
        if tag.starts_with("</") {
            depth = depth.saturating_sub(1);
        } else if !tag.ends_with('/') {
            depth += 1;
        }
        if depth > MAX_NESTING {
            return Some(position);
        }
        position += tag.len();
    }
}

/// The length of a tag up to its `>`, ignoring any `>` inside a quoted value.
fn tag_length(text: &str) -> Option<usize> {
    let (bytes, mut position) = (text.as_bytes(), 0);
    loop {
        position += memchr::memchr3(b'>', b'"', b'\'', &bytes[position..])?;
        if bytes[position] == b'>' {
            return Some(position);
        }
        position += memchr::memchr(bytes[position], &bytes[position + 1..])? + 2;
    }
}
