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

    /// `style` is DOT of our own. The label may be anyone's text.
    pub(super) fn node(&mut self, id: &str, lines: &[String], style: &str) {
        self.line(&format!("\"{id}\" [label={}, {style}]", label(lines)));
    }

    pub(super) fn edge(&mut self, from: &str, to: &str, lines: &[String], style: &str) {
        let label = (!lines.is_empty()).then(|| format!("label={}", label(lines)));
        let attributes =
            label.as_deref().into_iter().chain(Some(style).filter(|style| !style.is_empty()));
        self.line(&format!("\"{from}\" -- \"{to}\" [{}]", crate::words::join(attributes, ", ")));
    }

    pub(super) fn finish(self) -> String {
        self.text
    }
}

/// Lines of text as a quoted string. Graphviz reads entities and backslashes in it.
pub(super) fn label(lines: &[String]) -> String {
    const LONGEST: usize = 120;
    let escaped = lines.iter().map(|line| {
        let line: String = printable(line).chars().take(LONGEST).collect();
        line.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('&', "&amp;")
            .replace(['\u{fffe}', '\u{ffff}'], "")
    });
    format!("\"{}\"", crate::words::join(escaped, "\\n"))
}
