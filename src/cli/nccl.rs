//! `topo nccl`.

use std::path::PathBuf;

use clap::Args;

use super::source::{Files, Source};
use super::status::{CliError, Result};
use super::{job, output, values};
use crate::answers::nccl::{Job, Prediction};
use crate::probe::{self, Depth, Scope};
use crate::render::pages::Format;
use crate::snapshot::Capability;
use crate::topology::Topology;

const FORMATS: &[Format] = &[Format::Table, Format::Markdown, Format::Json, Format::Env];

#[derive(Args)]
pub(super) struct NcclArgs {
    #[command(flatten)]
    pub(super) files: Files,
    /// The job's GPUs: indices, bus ids or UUIDs, separated by commas [default: those of
    /// CUDA_VISIBLE_DEVICES, or else all]
    #[arg(short, long, value_name = "GPUS", value_delimiter = ',')]
    id: Vec<String>,
    /// Recommend settings based on the test results in this file, which `topo check --save` wrote
    #[arg(long, value_name = "FILE")]
    checked: Option<PathBuf>,
    /// How to print the prediction. The format env prints the recommended settings as shell
    /// commands, for use with eval
    #[arg(long, default_value = "table", value_parser = values::format(FORMATS))]
    format: Format,
}

pub(super) fn run(source: &Source, args: &NcclArgs) -> Result {
    let p2p = vec![Capability::Read, Capability::Write];
    let scope = Scope { p2p, disks: false, nic_details: true, ..Scope::of(Depth::Links) };
    let visibility = job::visibility();
    let mut snapshot = job::snapshot(source, &scope, |topology| {
        args.id.is_empty() && visibility.gpus(topology).is_err()
    })?;
    probe::nccl::add_environment(&mut snapshot.nccl);

    let topology = Topology::new(&snapshot)?;
    topology.ensure_pairs_fit()?;
    let selection = topology.selection(&args.id)?;
    let mut gpus = if args.id.is_empty() {
        visibility.gpus(&topology).map_err(CliError::unanswered)?
    } else {
        topology.gpus().iter().collect()
    };
    gpus.retain(|gpu| selection.as_ref().is_none_or(|ids| ids.contains(&gpu.id)));
    if gpus.is_empty() {
        return Err(CliError::unanswered(
            "CUDA_VISIBLE_DEVICES hides every GPU that the job could use",
        ));
    }
    let saved =
        args.checked.as_deref().map(|path| job::saved_check(path, &topology)).transpose()?;
    let checked = Topology::of_any(saved.as_ref().unwrap_or(&snapshot));
    let prediction = Prediction::new(Job::new(&topology, gpus), &checked);
    output::deliver(&prediction, args.format, &source.provenance_of_tree(&snapshot))
}
