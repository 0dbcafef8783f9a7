//! The result of `topo check` for a scheduler or a monitor, including a check that could not run.

pub(super) mod exposition;
pub(super) mod line;
pub(super) mod metrics;

use serde_json::json;

use super::junit::{self, Entry, Grade};
use super::{Export, Format, Page, Tone};
use crate::answers::check::{NotChecked, Standing};
use crate::util::json::Object;

impl Export for NotChecked {
    const SHOWS_UNKNOWNS: bool = true;

    fn page(&self) -> Page {
        let mut page = Page::default();
        page.text(Tone::Bad.of(self.summary()));
        page
    }

    /// The JSON has the same fields as that of a normal check, so that a consumer sees `complete:
    /// false`.
    fn json(&self) -> Object {
        Object::from(json!({
            "summary": self.summary(),
            "live": false,
            "complete": false,
            "gpus": {},
            "pairs": [],
            "concurrent": [],
            "findings": [],
            "verdict": Standing::NotChecked.to_string(),
        }))
    }

    fn special(&self, format: Format) -> Result<String, String> {
        let case = || Entry { name: "check".into(), grade: Grade::Failed, message: self.summary() };
        match format {
            Format::Line => Ok(line::new(&Standing::NotChecked.to_string(), &self.cause)),
            Format::Prometheus => Ok(metrics::of_failure(self)),
            Format::Junit => Ok(junit::report("topo check", [("check", vec![case()])])),
            _ => Err(format.lacking()),
        }
    }
}

impl NotChecked {
    fn summary(&self) -> String {
        format!("The check could not run: {}.", self.cause.trim_end_matches('.'))
    }
}
