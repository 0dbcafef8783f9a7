//! `topo pick`.

use std::path::PathBuf;

use clap::Args;

use super::source::{Files, Source};
use super::status::{CliError, Result};
use super::{job, output, values};
use crate::answers::pick::{self, Pick, Request};
use crate::probe::{Depth, Scope};
use crate::render::pages::Format;
use crate::snapshot::Capability;
use crate::topology::Topology;

const FORMATS: &[Format] = &[Format::Table, Format::Env, Format::Json];

#[derive(Args)]
pub(super) struct PickArgs {
    /// How many GPUs to choose
    #[arg(value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    count: u16,
    #[command(flatten)]
    pub(super) files: Files,
    /// Avoid the GPUs and pairs that are faulty or slow according to this file, which `topo check
    /// --save` wrote
    #[arg(long, value_name = "FILE")]
    checked: Option<PathBuf>,
    /// Print only the GPU, CPUs, NUMA node and NIC for this rank (process) of the job, from 0 to
    /// N-1
    #[arg(long, value_name = "R")]
    rank: Option<u16>,
    /// Name the GPUs by index instead of UUID, and print the CUDA_DEVICE_ORDER that makes those
    /// indices correct
    #[arg(long)]
    indices: bool,
    /// Also choose among GPUs that a job is using
    #[arg(long)]
    include_busy: bool,
    /// How to print the choice. The format env prints shell commands, for use with eval
    #[arg(long, default_value = "table", value_parser = values::format(FORMATS))]
    format: Format,
}

pub(super) fn run(source: &Source, args: &PickArgs) -> Result {
    if let Some(rank) = args.rank.filter(|&rank| rank >= args.count) {
        return Err(CliError::usage(format!(
            "--rank {rank} is too high: with N = {}, the ranks go from 0 to {}",
            args.count,
            args.count - 1
        )));
    }
    let request = Request {
        count: args.count.into(),
        rank: args.rank.map(usize::from),
        indices: args.indices,
        include_busy: args.include_busy,
        visibility: job::visibility(),
    };
    let scope =
        Scope { p2p: vec![Capability::Read, Capability::Write], ..Scope::of(Depth::Health) };
    let snapshot = job::snapshot(source, &scope, |topology| {
        request.visibility.gpus(topology).is_err()
            || args.indices && topology.gpus().iter().any(|gpu| pick::index(topology, gpu).is_err())
    })?;
    let topology = Topology::new(&snapshot)?;
    topology.ensure_pairs_fit()?;
    let saved =
        args.checked.as_deref().map(|path| job::saved_check(path, &topology)).transpose()?;
    let checked = Topology::of_any(saved.as_ref().unwrap_or(&snapshot));
    let pick = Pick::new(&topology, &request, &checked).map_err(CliError::unanswered)?;
    output::deliver(&pick, args.format, &source.provenance_of_tree(&snapshot))
}
