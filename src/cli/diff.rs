//! `topo diff`.

use std::path::PathBuf;

use clap::Args;

use super::source::{self, Input, Source};
use super::status::{CliError, Result};
use super::{fleet, output, values};
use crate::answers::diff::{Changes, Grouping, Groups, Profile};
use crate::import;
use crate::probe::{Depth, Scope};
use crate::render::pages::{Format, Provenance};
use crate::snapshot::Snapshot;
use crate::topology::Topology;

#[derive(Args)]
pub(super) struct DiffArgs {
    /// One snapshot is compared with this machine. Two are compared with each other. With more
    /// snapshots, or with folders, topo groups the nodes that are alike
    #[arg(required = true, value_name = "SNAPSHOT")]
    files: Vec<PathBuf>,
    /// How to print the differences
    #[arg(long, default_value = "table", value_parser = values::format(values::REPORTS))]
    format: Format,
}

pub(super) fn run(source: &Source, args: &DiffArgs) -> Result {
    let (paths, format) = (args.files.as_slice(), args.format);
    let has_folder = paths.iter().any(|path| path.is_dir());
    let is_default = matches!(source.input, Input::Machine { is_default: true, .. });
    match paths {
        [before] if !has_folder => {
            let old = source::load(before)?;

            let new = source.snapshot(&Scope::of(Depth::Health))?;
            two(source, [(&import::title(before), &old), (&source.title(), &new)], format)
        }
        _ if !is_default => Err(CliError::usage(
            "several snapshots are compared with each other, so leave out --from, --example, \
             --sysroot and --no-driver",
        )),
        [before, after] if !has_folder => two(
            source,
            [
                (&import::title(before), &source::load(before)?),
                (&import::title(after), &source::load(after)?),
            ],
            format,
        ),
        _ => group(paths, format),
    }
}

fn two(
    source: &Source,
    [(before, old), (after, new)]: [(&str, &Snapshot); 2],
    format: Format,
) -> Result {
    let sides = [old, new].map(Topology::of_any);
    sides.iter().try_for_each(Topology::ensure_pairs_fit)?;
    let changes = Changes::new([(before.into(), &sides[0]), (after.into(), &sides[1])]);
    output::deliver(&changes, format, &source.provenance_of_tree(new))
}

fn group(paths: &[PathBuf], format: Format) -> Result {
    let mut grouping = Grouping::default();
    let profile = |snapshot: Snapshot| {
        let topology = Topology::of_any(&snapshot);
        topology.ensure_pairs_fit().map(|()| Profile::new(&topology))
    };
    let mut roster = fleet::roster(paths)?;
    fleet::read(&mut roster, profile, |batch| grouping.add(batch))?;
    output::deliver(&Groups::new(grouping, roster), format, &Provenance::default())
}
