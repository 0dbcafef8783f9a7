//! Text for people, before it is formatted for a terminal or as Markdown.

use super::names;
use crate::snapshot::{BusId, Label};
use crate::topology::{Node, Part};

/// How a piece of text is highlighted. The words must be clear without the highlighting.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Near,
    Caution,
    Bad,
}

#[derive(Clone)]
pub(crate) struct Span(pub(crate) String, pub(crate) Tone);

impl<T: Into<String>> From<T> for Span {
    fn from(text: T) -> Self {
        Self(text.into(), Tone::Plain)
    }
}

impl Tone {
    pub(crate) fn of(self, text: impl ToString) -> Span {
        Span(text.to_string(), self)
    }

    pub(super) fn of_label(label: Option<Label>) -> Self {
        match label {
            Some(Label::NvLink(_)) => Self::Good,
            Some(Label::Pix | Label::Pxb) => Self::Near,
            Some(Label::Phb | Label::Node) => Self::Plain,
            Some(Label::Sys) => Self::Caution,
            None => Self::Faint,
        }
    }
}

pub(super) enum Block {
    /// A paragraph whose first words stand out.
    Text {
        lead: Span,
        rest: String,
    },
    /// An indented paragraph that belongs to the one before it.
    Item {
        lead: Span,
        rest: String,
    },
    /// A command to copy, which is therefore never wrapped.
    Command(String),
    /// A line that is printed without wrapping.
    Line(Vec<Span>),
    /// A table that is split between its columns if it is too wide. The first column is repeated.
    Grid(Vec<Vec<Span>>),
    /// A table whose last column is wrapped if it is too wide.
    List(Vec<Vec<Span>>),
    Gap,
}

#[derive(Default)]
pub(crate) struct Page(pub(super) Vec<Block>);

impl Page {
    pub(crate) fn text(&mut self, text: impl Into<Span>) -> &mut Self {
        self.lead(text, "")
    }

    pub(crate) fn lead(&mut self, lead: impl Into<Span>, rest: impl Into<String>) -> &mut Self {
        self.push(Block::Text { lead: lead.into(), rest: rest.into() })
    }

    pub(crate) fn item(&mut self, lead: impl Into<Span>, rest: impl Into<String>) -> &mut Self {
        self.push(Block::Item { lead: lead.into(), rest: rest.into() })
    }

    pub(crate) fn command(&mut self, command: impl Into<String>) -> &mut Self {
        self.push(Block::Command(command.into()))
    }

    pub(crate) fn line(&mut self, spans: Vec<Span>) -> &mut Self {
        self.push(Block::Line(spans))
    }

    pub(crate) fn grid(
        &mut self,
        heading: &[impl ToString],
        rows: impl IntoIterator<Item = Vec<Span>>,
    ) -> &mut Self {
        self.push(Block::Grid(table(heading, rows)))
    }

    pub(crate) fn list(
        &mut self,
        heading: &[impl ToString],
        rows: impl IntoIterator<Item = Vec<Span>>,
    ) -> &mut Self {
        self.push(Block::List(table(heading, rows)))
    }

    /// Adds a list without the columns in which every cell is `-`. If only the first column is
    /// left, it adds nothing.
    pub(crate) fn sparse_list(&mut self, heading: &[&str], rows: Vec<Vec<Span>>) -> &mut Self {
        let filled = |column: &usize| rows.iter().any(|row| row[*column].0 != "-");
        let columns: Vec<usize> = (0..heading.len()).filter(filled).collect();
        if columns.len() < 2 {
            return self;
        }
        let heading: Vec<&str> = columns.iter().map(|&column| heading[column]).collect();
        self.list(
            &heading,
            rows.iter().map(|row| columns.iter().map(|&c| row[c].clone()).collect()),
        )
    }

    /// An empty line, unless there is one already.
    pub(crate) fn gap(&mut self) -> &mut Self {
        if matches!(self.0.last(), None | Some(Block::Gap)) { self } else { self.push(Block::Gap) }
    }

    pub(crate) fn append(&mut self, other: Self) -> &mut Self {
        self.gap().0.extend(other.0);
        self
    }

    fn push(&mut self, block: Block) -> &mut Self {
        self.0.push(block);
        self
    }
}

fn table(heading: &[impl ToString], rows: impl IntoIterator<Item = Vec<Span>>) -> Vec<Vec<Span>> {
    let heading = heading.iter().map(|title| Tone::Strong.of(title.to_string())).collect();
    [heading].into_iter().chain(rows).collect()
}

impl Label {
    /// The label's explanation in a legend.
    pub(crate) fn meaning(self) -> String {
        match self {
            Self::Sys => "across the interconnect between NUMA nodes".into(),
            Self::Node => "between host bridges of one NUMA node".into(),
            Self::Phb => "through one host bridge of the CPU".into(),
            Self::Pxb => "through several PCIe switches, not the CPU".into(),
            Self::Pix => "through at most one PCIe switch".into(),
            Self::NvLink(count) => {
                format!("over {}", crate::util::words::count(count as usize, "NVLink"))
            }
        }
    }
}

/// The possible values of a cell: `NODE|SYS` for two, or a range such as `PIX..SYS` for more.
pub(crate) fn briefly(choices: impl Iterator<Item: std::fmt::Display>) -> String {
    match &Vec::from_iter(choices)[..] {
        [closest, _, .., farthest] => format!("{closest}..{farthest}"),
        few => itertools::join(few, "|"),
    }
}

/// A device's key in JSON: its bus id, or its name if it has none.
pub(super) fn key(bus_id: Option<BusId>, name: &impl ToString) -> String {
    bus_id.map_or_else(|| name.to_string(), |id| id.to_string())
}

/// A node's name for people. A node that may represent several host bridges is named as such.
pub(super) fn part_name(part: Option<&Part<'_>>, node: Node) -> String {
    if part.is_some_and(|part| part.merged) {
        "one or more host bridges".into()
    } else {
        names::name(node)
    }
}

/// A node's kind in JSON.
pub(super) fn kind(node: Node) -> &'static str {
    match node {
        Node::Interconnect => "interconnect",
        Node::Numa(_) => "numa-node",
        Node::HostBridge(_) => "host-bridge",
        Node::Switch(_) => "switch",
        Node::Endpoint(_) => "device",
        Node::Fabric(_) => "nvswitch-fabric",
    }
}
