//! Takes what a job's log says of the machine: NCCL's release and its settings.

use super::build;
use super::parts::{after, mentions};
use crate::snapshot::logs::nccl::{assignment, release};
use crate::snapshot::{Assignment, Cause, Fact, Nccl, Snapshot, Source, TopologyFile, Variable};
use strum::IntoEnumIterator;

pub(super) fn read(text: &str) -> Option<Snapshot> {
    let mut snapshot = build::blank(Source::ProgramLog);
    let versions = after(text, "NCCL version ").chain(after(text, " is using nccl=="));
    snapshot.nccl.version = Fact::if_stated(versions.into_iter().find_map(release));
    set(&mut snapshot.nccl, after(text, "NCCL INFO ").filter_map(assignment));
    // The kernel version is read only for WSL, the one kernel that changes what a report means.
    let wsl = mentions(text, "-microsoft-standard").next().and_then(|start| {
        let from = text[..start].trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').len();
        text[from..].split_whitespace().next().map(String::from)
    });
    snapshot.host.kernel = Fact::if_stated(wsl);
    (snapshot != build::blank(Source::ProgramLog)).then_some(snapshot)
}

/// Keeps the first value of each variable that affects NCCL's choice of route.
pub(super) fn set<'a>(nccl: &mut Nccl, assignments: impl Iterator<Item = (&'a str, &'a str)>) {
    for (name, value) in assignments {
        let Some(variable) = Variable::iter().find(|known| known.into_str() == name) else {
            continue;
        };
        let mut known = nccl.variables.known().cloned().unwrap_or_default();
        known.entry(variable).or_insert(Assignment { value: value.into(), file: None });
        nccl.variables = Fact::Known(known);
        if variable == Variable::TopoFile {
            let text = Fact::unreadable(
                Cause::Error,
                "the text has only the file's name, not its contents",
            );
            nccl.topology_file.get_or_insert(TopologyFile { path: value.into(), text });
        }
    }
}
