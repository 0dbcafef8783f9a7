//! The one place where an answer meets a format.

use clap::ValueEnum;

use super::{Page, Terminal, Tone};
use crate::answers::Answer;
use crate::util::json::Object;

/// Every format. A command offers those that its answer has.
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
    /// Whether it shows what it could not tell itself. If not, that is given as warnings.
    const SHOWS_UNKNOWNS: bool = false;

    /// For people: a terminal, or Markdown.
    fn page(&self) -> Page;

    /// The promised JSON.
    fn json(&self) -> Object;

    /// A format that is particular to this answer, or why it cannot be given.
    fn special(&self, format: Format) -> Result<String, String> {
        Err(format.lacking())
    }
}

/// Whether a machine is real, which everything written about it says.
#[derive(Clone, Default)]
pub(crate) struct Provenance {
    pub(crate) modelled: bool,
    /// For people, if there is anything to say.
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

    /// Why an answer cannot be given in a format that it does not have.
    pub(super) fn lacking(self) -> String {
        format!("this answer has no format {}", format!("{self:?}").to_lowercase())
    }
}
