//! The answers of the `topo` program, in each of its formats.
//!
//! A view for people is built once as a [`Page`], which is then formatted for a terminal or as
//! Markdown.

mod check;
mod compare;
mod diff;
mod drawing;
mod export;
mod junit;
mod markdown;
mod matrix;
mod monitor;
mod nccl;
mod page;
mod path;
mod pick;
mod roster;
mod shell;
mod survey;
mod terminal;
mod tree;

pub(crate) use export::{Export, Format, Provenance};
use page::key;
pub(crate) use page::{Page, Span, Tone};
pub(crate) use terminal::Terminal;

use super::{finished_json, graph, key_of, names, printable, report, rounded};
