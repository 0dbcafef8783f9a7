//! Writes any answer in any of its formats.

use clap::ValueEnum;

use super::{Page, Terminal, Tone};
use crate::answers::Answer;
use crate::util::json::Object;

/// All output formats. Each command offers those that its answer supports.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Format {
    Table,
    Markdown,
    Json,
    Junit,
    Line,
    Prometheus,
    Env,
    Dot,
}

/// An answer that can be written out.
pub(crate) trait Export: Answer {
    /// Whether the output itself lists what could not be determined. If it does not, the CLI prints
    /// those things as warnings.
    const SHOWS_UNKNOWNS: bool = false;

    /// The text for people, to be shown in a terminal or as Markdown.
    fn page(&self) -> Page;

    /// The JSON output, whose fields are a stable interface.
    fn json(&self) -> Object;

    /// Writes a format that only some answers have, or returns the reason why it cannot.
    fn special(&self, format: Format) -> Result<String, String> {
        Err(format.lacking())
    }
}

/// Whether a machine is real or modelled. Every output about a machine states this.
#[derive(Clone, Default)]
pub(crate) struct Provenance {
    pub(crate) modelled: bool,
    /// The sentence at the top of a page, if there is one.
    pub(crate) sentence: Option<String>,
}

impl Format {
    /// An answer as text. The terminal matters only to a table.
    pub(crate) fn export(
        self,
        answer: &impl Export,
        provenance: &Provenance,
        terminal: Terminal,
    ) -> Result<String, String> {
        let page = || {
            let mut page = Page::default();
            if let Some(sentence) = &provenance.sentence {
                page.text(Tone::Faint.of(sentence));
            }
            page.append(answer.page());
            page
        };
        match self {
            Self::Table => Ok(terminal.lay_out(&page())),
            Self::Markdown => Ok(page().markdown()),
            Self::Json => {
                Ok(super::finished_json(answer.json(), provenance.modelled, &answer.unknowns()))
            }
            _ => answer.special(self),
        }
    }

    /// The error message for a format that an answer does not support.
    pub(super) fn lacking(self) -> String {
        format!("this command does not support the format {}", format!("{self:?}").to_lowercase())
    }
}
