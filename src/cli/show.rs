//! The commands that show the machine: the matrix, `tree`, `path`, `graph` and `snapshot`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use clap::Args;

use super::source::{Files, Source};
use super::status::{CliError, Result, Status};
use super::{output, values};
use crate::Report;
use crate::answers::drawing::Drawing;
use crate::answers::views::{self, Overview, Recorded};
use crate::probe::program::{self, RunError};
use crate::probe::{Depth, Scope};
use crate::render::pages::{Format, Terminal};
use crate::topology::Topology;

/// Large graphs take Graphviz a while.
const DRAWING_DEADLINE: Duration = Duration::from_secs(120);

#[derive(Args)]
pub(super) struct GraphArgs {
    #[command(flatten)]
    pub(super) files: Files,
    /// Write to this file. If its name ends in .svg, .png or .pdf, Graphviz's dot draws a picture
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also show the branches that have no GPU or RDMA NIC
    #[arg(long)]
    all: bool,
    /// How to write the graph [default: dot, or json for a file ending in .json]
    #[arg(long, value_parser = values::format(&[Format::Dot, Format::Json]))]
    format: Option<Format>,
}

pub(super) fn matrix(source: &Source, format: Format) -> Result {
    let snapshot = source.snapshot(&Scope::of(Depth::Names))?;
    let topology = Topology::new(&snapshot)?;
    topology.ensure_pairs_fit()?;
    output::deliver(&Overview::new(&topology), format, &source.provenance(&snapshot))
}

pub(super) fn tree(source: &Source, all: bool) -> Result {
    let snapshot = source.snapshot(&Scope::of(Depth::Health))?;
    let (topology, provenance) = (Topology::new(&snapshot)?, source.provenance_of_tree(&snapshot));
    output::deliver(
        &Drawing::new(&topology, all, provenance.sentence.clone()),
        Format::Table,
        &provenance,
    )
}

pub(super) fn path(source: &Source, names: [&str; 2], format: Format) -> Result {
    let snapshot = source.snapshot(&Scope::of(Depth::Health))?;
    let topology = Topology::new(&snapshot)?;
    let [from, to] = [topology.device(names[0])?, topology.device(names[1])?];
    if from == to {
        return Err(CliError::usage(format!("both names mean {from}; give two different devices")));
    }
    let route = topology.route_with_gaps(from, to);
    if route.is_none() && topology.label(from, to).is_none() {
        return Err(CliError::unanswered(format!("the route from {from} to {to} is unknown")));
    }
    let report = Report::new(&topology);
    let path =
        views::PathView { topology: &topology, ends: [from, to], route, report: Some(&report) };
    output::deliver(&path, format, &source.provenance_of_tree(&snapshot))
}

pub(super) fn graph(source: &Source, args: &GraphArgs) -> Result {
    let extension = args.output.as_deref().and_then(Path::extension).and_then(OsStr::to_str);
    let extension = extension.unwrap_or_default().to_ascii_lowercase();
    let format =
        args.format.unwrap_or(if extension == "json" { Format::Json } else { Format::Dot });
    let is_picture = ["svg", "png", "pdf"].contains(&extension.as_str());
    if is_picture && format == Format::Json {
        return Err(CliError::usage(format!(
            "a .{extension} file is a picture, and cannot be JSON"
        )));
    }

    let snapshot = source.snapshot(&Scope::of(Depth::Health))?;
    let (topology, provenance) = (Topology::new(&snapshot)?, source.provenance_of_tree(&snapshot));
    let drawing = Drawing::new(&topology, args.all, provenance.sentence.clone());
    let text = output::export(&drawing, format, &provenance, Terminal::PLAIN)?;
    let bytes = if is_picture { draw(&text, &extension)? } else { text.into() };
    output::write(args.output.as_deref(), bytes)?;
    Ok(Status::of(&drawing))
}

fn draw(dot: &str, kind: &str) -> Result<Vec<u8>> {
    let mut command = Command::new("dot");
    command.arg(format!("-T{kind}"));
    program::run(command, dot.as_bytes(), DRAWING_DEADLINE).map_err(|error| {
        let advice = match error {
            RunError::Missing => {
                "; install the package graphviz, or write a .dot file and draw it elsewhere"
            }
            _ => "",
        };
        CliError::unanswered(format!("Graphviz's dot {error}{advice}"))
    })
}

pub(super) fn snapshot(source: &Source, path: Option<&Path>, anonymous: bool) -> Result {
    let snapshot = source.read(&Scope::everything())?;
    let snapshot = if anonymous { snapshot.anonymous() } else { snapshot };
    // Write the snapshot even if there is no GPU. In a fleet, a node that has lost all its GPUs is
    // exactly the one that the user is looking for.
    output::write(path, snapshot.to_json())?;
    let answer = Recorded(Topology::of_any(&snapshot));
    output::warn_of_unknowns(&answer);
    Ok(Status::of(&answer))
}
