//! The result of `topo nccl`.

mod advice;
mod data;
mod nics;
mod pairs;
mod path_types;
mod settings;

use super::shell::exports;
use super::{Export, Format, Page, Tone};
use crate::answers::Answer;
use crate::answers::nccl::{Prediction, VERSIONS};
use crate::util::json::Object;

impl Export for Prediction<'_> {
    fn page(&self) -> Page {
        let mut page = Page::default();
        pairs::verdict(&mut page, self, self.found());
        pairs::tables(&mut page, self);
        settings::describe(&mut page, self);
        nics::describe(&mut page, self);
        advice::describe(&mut page, self);
        let [first, last] = VERSIONS;
        let named = self
            .topology()
            .snapshot
            .nccl
            .version
            .known()
            .map(|version| format!("; the input mentions version {version}"))
            .unwrap_or_default();
        page.gap().text(Tone::Faint.of(format!(
            "This is a prediction based on the rules of NCCL {first} to {last}{named}. With \
             NCCL_DEBUG=INFO, a job logs what it really uses: via P2P (peer access), SHM (host \
             memory) or NET (the network)."
        )));
        page
    }

    fn json(&self) -> Object {
        data::json(self)
    }

    /// The `env` format is empty if there is nothing to set.
    fn special(&self, format: Format) -> Result<String, String> {
        if format != Format::Env {
            return Err(format.lacking());
        }
        let line = |(name, value): (String, Option<String>)| match value {
            Some(value) => exports([(name, value)]),
            None => format!("unset {name}\n"),
        };
        Ok(self.setting().into_iter().map(line).collect())
    }
}
