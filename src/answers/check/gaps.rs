//! What a check was asked to do and could not, apart from what single rules could not tell.

use super::rules::driver;
use super::{Pair, Report, summary};
use crate::answers::Unknown;
use crate::snapshot::{Cause, Fact};
use crate::topology::Topology;
use crate::util::words;

pub(super) fn of(topology: &Topology<'_>, report: &Report) -> Vec<Unknown> {
    let mut unknowns = Unknown::of_source(topology);
    unknowns.extend(topology.origin().fragments.iter().map(|text| Unknown::gap("fragment", text)));
    if report.live {
        unknowns.extend(summary::untested(report).map(|text| Unknown::gap("untested", text)));
    }
    if report.soak.is_some_and(|soak| !soak.finished) {
        unknowns.push(Unknown::gap("soak", "the soak was cut short"));
    }
    for (name, _) in driver::failures(topology) {
        unknowns.push(Unknown::gap("driver", format!("{name} did not start")));
    }
    if topology.nvml().failed_with(Cause::Interrupted)
        || topology.cuda().failed_with(Cause::Interrupted)
    {
        unknowns
            .push(Unknown::gap("interrupted", "it was interrupted before the drivers answered"));
    }
    unknowns.extend(Unknown::of_silent(topology, topology.selected_gpus()));
    if !topology.knows_nvlink() && !report.pairs().is_empty() {
        let why = if *topology.nvml() == Fact::Absent {
            " (NVML is not installed, or no driver is loaded)"
        } else {
            ""
        };
        unknowns.push(Unknown::limit("nvlink", format!("whether NVLink joins any pair{why}")));
    }
    let is_open = |pair: &&Pair| pair.label().is_none() && pair.from().number < pair.to().number;
    let open = report.pairs().iter().filter(is_open).count();
    if open > 0 {
        let text = format!("the labels of {}", words::count(open, "pair"));
        unknowns.push(Unknown::limit("labels", text));
    }
    let unplaced = topology.selected_gpus().filter(|gpu| !topology.is_placed(gpu));
    let unplaced: Vec<usize> = unplaced.map(|gpu| gpu.number).collect();
    if !unplaced.is_empty() {
        unknowns.push(Unknown::limit(
            "place",
            format!("the place of {} in the PCIe tree", words::gpus(unplaced)),
        ));
    }
    unknowns
}
