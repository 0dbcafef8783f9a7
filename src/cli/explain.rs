//! `topo explain`.

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::output;
use super::status::{Result, Status};
use crate::answers::check::Code;
use crate::render::pages::{Format, Page, Tone};

/// Parses the code of a finding. For a typo, clap suggests the most similar code.
pub(super) fn code() -> impl TypedValueParser<Value = Code> {
    PossibleValuesParser::new(Code::ALL.iter().map(|code| code.name()))
        .try_map(|name| Code::named(&name).ok_or("no such code"))
}

pub(super) fn run(code: Option<Code>, format: Format) -> Result {
    let page = code.map_or_else(all_codes, explanation);
    let is_markdown = format == Format::Markdown;
    output::print(if is_markdown { page.markdown() } else { output::terminal().lay_out(&page) })?;
    Ok(Status::Fine)
}

fn all_codes() -> Page {
    let rows = Code::ALL.iter().map(|code| {
        let rule = code.rule();
        vec![Tone::Strong.of(rule.code), rule.severity.to_string().into(), rule.summary.into()]
    });
    let mut page = Page::default();
    page.list(&["Code", "Severity", "Meaning"], rows);
    page
}

fn explanation(code: Code) -> Page {
    let rule = code.rule();
    let mut page = Page::default();
    page.lead(Tone::Strong.of(format!("{} ({}):", rule.code, rule.severity)), rule.summary);
    let sections = [
        ("What it means", rule.meaning),
        ("Why it matters", rule.why),
        ("How to fix it", rule.fix),
        ("Without root", rule.without_root),
    ];
    for (title, text) in sections {
        page.gap().text(Tone::Strong.of(title)).text(text);
    }
    page
}
