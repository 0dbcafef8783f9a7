//! The machine's shape: a tree for a terminal, a picture, or lists of nodes and edges.

use super::{Export, Format, Page, graph, tree};
use crate::answers::views::Drawing;
use crate::util::json::Object;

impl Export for Drawing<'_> {
    fn page(&self) -> Page {
        tree::page(self)
    }

    fn json(&self) -> Object {
        graph::json(&self.outline, &self.failed_pairs())
    }

    fn special(&self, format: Format) -> Result<String, String> {
        match format {
            Format::Dot => Ok(graph::dot(self)),
            _ => Err(format.lacking()),
        }
    }
}
