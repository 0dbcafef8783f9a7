//! Formats a page as Markdown.

use tabled::builder::Builder;
use tabled::settings::Style;

use super::page::Block;
use super::{Page, Span, Tone, printable};

impl Page {
    pub(crate) fn markdown(&self) -> String {
        let mut text = String::new();
        let mut in_list = false;
        for block in &self.0 {
            let set = match block {
                Block::Text { lead, rest } => paragraph(lead, rest),
                Block::Item { lead, rest } => format!("- {}", paragraph(lead, rest)),
                Block::Command(command) => format!("  ```\n  {}\n  ```", printable(command)),
                Block::Line(spans) => spans.iter().map(span).collect(),
                Block::Grid(rows) | Block::List(rows) => {
                    let rows = rows.iter().map(|row| row.iter().map(span).collect::<Vec<_>>());
                    Builder::from_iter(rows).build().with(Style::markdown()).to_string()
                }
                Block::Gap => continue,
            };
            let was_in_list = std::mem::replace(
                &mut in_list,
                matches!(block, Block::Item { .. } | Block::Command(_)),
            );
            if !(text.is_empty() || in_list && was_in_list) {
                text.push('\n');
            }
            text += &(set + "\n");
        }
        text
    }
}

fn paragraph(lead: &Span, rest: &str) -> String {
    format!("{} {}", span(lead), escaped(rest)).trim().into()
}

fn span(Span(text, tone): &Span) -> String {
    let text = escaped(text);
    if matches!(tone, Tone::Bad | Tone::Strong) && !text.is_empty() {
        format!("**{text}**")
    } else {
        text
    }
}

fn escaped(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in printable(text).chars() {
        if "\\`*_[]<>|&~$#@".contains(character) {
            safe.push('\\');
        }
        safe.push(character);
    }
    safe
}
