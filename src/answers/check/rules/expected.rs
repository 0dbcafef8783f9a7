//! The machine against what its owner says that it should have.

use itertools::Itertools;

use super::nvlink::links_up;
use super::{Case, names, non_empty};
use crate::answers::Unknown;
use crate::answers::check::{Code, Finding, Remedy, Severity};
use crate::util::words;

pub(super) fn differs(case: &Case<'_>) -> Option<Finding> {
    let (topology, expected) = (case.topology, case.expected);
    let (mut differences, mut concerned) = (Vec::new(), Vec::new());
    let gpus = topology.gpus().iter().filter(|gpu| topology.is_running(gpu)).count();
    if let Some(due) = expected.gpus.filter(|&due| due as usize != gpus) {
        differences.push(format!("{}, not {due}", words::count(gpus, "usable GPU")));
    }
    let nics = topology.nics().count();
    if let Some(due) = expected.nics.filter(|&due| topology.knows_nics() && due as usize != nics) {
        differences.push(format!("{}, not {due}", words::count(nics, "RDMA NIC")));
    }
    if let Some(due) = expected.nvlinks {
        let odd =
            case.gpus().filter_map(|gpu| Some((links_up(case, gpu).filter(|&up| up != due)?, gpu)));
        for (up, gpus) in odd.into_group_map().into_iter().sorted_by_key(|&(up, _)| up) {
            differences.push(format!(
                "{} up on {}, not {due}",
                words::count(up as usize, "NVLink"),
                names(&gpus)
            ));
            concerned.extend(gpus);
        }
    }
    let summary =
        format!("The machine is not as expected: it has {}.", non_empty(differences)?.join("; "));
    let finding = Finding::new(Code::NotAsExpected, Severity::Fault, summary)
        .on(concerned)
        .advise(Remedy::Next, "See what the bus shows, and what the drivers logged:")
        .run("lspci -d 10de:; lspci -d 15b3:; sudo dmesg | grep -E 'NVRM|mlx5'");
    Some(finding)
}

pub(super) fn in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let mut open = Vec::new();
    if case.expected.nics.is_some() && !case.topology.knows_nics() {
        open.push("NICs");
    }
    if case.expected.nvlinks.is_some() && case.gpus().any(|gpu| links_up(case, gpu).is_none()) {
        open.push("NVLinks");
    }
    let text =
        format!("the {} could not be counted, as --expect asks", words::list(non_empty(open)?));
    Some(Unknown::gap("expectation", text))
}
