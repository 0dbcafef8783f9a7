//! Formats a page for a terminal.

use std::ops::Range;

use anstyle::{AnsiColor, Style};
use tabled::builder::Builder;
use tabled::settings::{self, Padding};
use textwrap::core::{Word, display_width};
use textwrap::{Options, WordSeparator, WordSplitter};

use super::page::Block;
use super::{Page, Span, Tone, printable};

#[derive(Clone, Copy)]
pub(crate) struct Terminal {
    pub(crate) width: usize,
    pub(crate) colour: bool,
}

impl Terminal {
    /// For a file or a pipe.
    pub(crate) const PLAIN: Self = Self { width: 100, colour: false };
    /// Prose is hard to read in longer lines than this.
    const PROSE: usize = 110;

    pub(crate) fn lay_out(self, page: &Page) -> String {
        let blocks = page.0.iter().map(|block| match block {
            Block::Text { lead, rest } => {
                self.paragraph(lead, rest, "", if rest.is_empty() { "" } else { "  " })
            }
            Block::Item { lead, rest } => self.paragraph(lead, rest, "  ", "    "),
            Block::Command(command) => format!("    {}", printable(command)),
            Block::Line(spans) => spans.iter().map(|span| self.paint(span)).collect(),
            Block::Grid(rows) => self.grid(rows),
            Block::List(rows) => self.list(rows),
            Block::Gap => String::new(),
        });
        let text = blocks.collect::<Vec<_>>().join("\n");
        text.trim_end().lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
    }

    fn paint(self, Span(text, tone): &Span) -> String {
        let style = match tone {
            _ if !self.colour || text.is_empty() => Style::new(),
            Tone::Plain => Style::new(),
            Tone::Strong => Style::new().bold(),
            Tone::Faint => Style::new().dimmed(),
            Tone::Good => AnsiColor::Green.on_default(),
            Tone::Near => AnsiColor::Cyan.on_default(),
            Tone::Caution => AnsiColor::Yellow.on_default(),
            Tone::Bad => AnsiColor::Red.on_default().bold(),
        };
        format!("{style}{}{style:#}", printable(text))
    }

    fn paragraph(self, lead: &Span, rest: &str, first: &str, later: &str) -> String {
        let text = format!("{} {}", self.paint(lead), printable(rest));
        let options =
            wrapping(self.width.min(Self::PROSE)).initial_indent(first).subsequent_indent(later);
        textwrap::fill(text.trim(), options)
    }

    fn grid(self, rows: &[Vec<Span>]) -> String {
        let widths = widths(rows);
        let span = |columns: &Range<usize>, gap: usize| {
            widths[0] + widths[columns.clone()].iter().map(|w| w + gap).sum::<usize>()
        };
        let gap = if span(&(1..widths.len()), 2) <= self.width { 2 } else { 1 };
        // Split the columns into as few blocks as possible, all of about the same size.
        let widest = widths[1..].iter().max().map_or(1, |widest| widest + gap);
        let most = (self.width.saturating_sub(widths[0]) / widest).max(1);
        let count = widths.len() - 1;
        let size = if span(&(1..widths.len()), gap) <= self.width {
            count
        } else {
            count.div_ceil(count.div_ceil(most))
        };
        let blocks = (1..widths.len()).step_by(size.max(1)).map(|start| {
            let cells = |row: &Vec<Span>| {
                row[..1]
                    .iter()
                    .chain(row[start..].iter().take(size))
                    .map(|cell| self.paint(cell))
                    .collect()
            };
            table(rows.iter().map(cells), gap)
        });
        blocks.collect::<Vec<_>>().join("\n\n")
    }

    fn list(self, rows: &[Vec<Span>]) -> String {
        let widths = widths(rows);
        let last = widths.len() - 1;
        let room =
            self.width.saturating_sub(widths[..last].iter().map(|width| width + 2).sum()).max(16);
        let cells = |row: &Vec<Span>| {
            let cells = row.iter().map(|cell| self.paint(cell)).enumerate();
            cells
                .map(
                    |(column, cell)| {
                        if column == last { textwrap::fill(&cell, wrapping(room)) } else { cell }
                    },
                )
                .collect()
        };
        table(rows.iter().map(cells), 2)
    }
}

/// Breaks at spaces and after commas, so that a CPU list wraps and an address does not.
fn wrapping(width: usize) -> Options<'static> {
    Options::new(width)
        .break_words(false)
        .word_splitter(WordSplitter::NoHyphenation)
        .word_separator(WordSeparator::Custom(|line| {
            Box::new(line.split_inclusive(' ').flat_map(|word| {
                let is_list = word.contains(',') && word.len() > 16;
                word.split_inclusive(move |c| is_list && c == ',').map(Word::from)
            }))
        }))
}

fn widths(rows: &[Vec<Span>]) -> Vec<usize> {
    let width =
        |column: usize| rows.iter().map(|row| display_width(&printable(&row[column].0))).max();
    (0..rows[0].len()).filter_map(width).collect()
}

fn table(rows: impl Iterator<Item = Vec<String>>, gap: usize) -> String {
    Builder::from_iter(rows)
        .build()
        .with(settings::Style::empty())
        .with(Padding::new(0, gap, 0, 0))
        .to_string()
}
