//! Writes DOT. petgraph's writer has no clusters, and does not escape custom attributes.

use std::fmt::Write;

use crate::render::printable;

#[derive(Default)]
pub(super) struct Dot {
    text: String,
    depth: usize,
}

impl Dot {
    /// Writes `HEAD { ... }`.
    pub(super) fn block(&mut self, head: &str, body: impl FnOnce(&mut Self)) {
        self.line(&format!("{head} {{"));
        self.depth += 1;
        body(self);
        self.depth -= 1;
        self.line("}");
    }

    pub(super) fn line(&mut self, line: &str) {
        let _ = writeln!(self.text, "{}{line}", "  ".repeat(self.depth));
    }

    /// Only the label is escaped. It may contain untrusted text, while the id and the attributes
    /// come from topo.
    pub(super) fn node(&mut self, id: &str, lines: &[String], attributes: &str) {
        self.line(&format!("\"{id}\" [label={}, {attributes}]", label(lines)));
    }

    pub(super) fn edge(&mut self, [from, to]: [&str; 2], lines: &[String], attributes: &str) {
        self.line(&format!("\"{from}\" -- \"{to}\" [label={}, {attributes}]", label(lines)));
    }

    pub(super) fn finish(self) -> String {
        self.text
    }
}

/// A line as the picture shows it. U+FFFE and U+FFFF are removed, because SVG does not allow them.
pub(super) fn shown(line: &str) -> String {
    const LONGEST: usize = 120;
    printable(line)
        .chars()
        .filter(|c| !matches!(c, '\u{fffe}' | '\u{ffff}'))
        .take(LONGEST)
        .collect()
}

/// Joins lines into a quoted DOT string. Backslashes and `&` are escaped, because Graphviz would
/// interpret them.
fn label(lines: &[String]) -> String {
    let escaped = |line: &String| {
        shown(line).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    format!("\"{}\"", itertools::join(lines.iter().map(escaped), "\\n"))
}
