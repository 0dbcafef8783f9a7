//! Takes single lines from a job's log: its errors, NCCL's release and its settings.

use super::parts::{after, mentions};
use super::{build, error_lines};
use crate::snapshot::{
    Assignment, Cause, Ending, Fact, Nccl, Rank, Run, RunKind, Snapshot, Source, TopologyFile,
    Variable,
};
use strum::IntoEnumIterator;

pub(super) fn read(text: &str) -> Option<Snapshot> {
    let mut snapshot = build::blank(Source::ProgramLog);
    let said = error_lines::find(text);
    if !said.is_empty() {
        snapshot
            .runs
            .push(Run::new(RunKind::Log, vec![Rank { said, ..Rank::new(Ending::Unfinished) }]));
    }
    snapshot.nccl.version = Fact::if_stated(after(text, "NCCL version ").find_map(version));
    let settings =
        after(text, "NCCL INFO ").filter_map(|line| line.split_once(" set by environment to "));
    set(
        &mut snapshot.nccl,
        settings.map(|(name, value)| (name, value.trim().trim_end_matches('.'))),
    );
    // Only WSL's kernel changes what a report means.
    let wsl = mentions(text, "-microsoft-standard").next().and_then(|start| {
        let from = text[..start].trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').len();
        text[from..].split_whitespace().next().map(String::from)
    });
    snapshot.host.kernel = Fact::if_stated(wsl);
    (snapshot != build::blank(Source::ProgramLog)).then_some(snapshot)
}

/// The version that a text starts with: `2.27.5` of `2.27.5+cuda12.9`.
pub(super) fn version(text: &str) -> Option<String> {
    let number =
        text.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.trim_end_matches('.');
    number.contains('.').then(|| number.into())
}

/// Keeps the first value of each variable that decides a route.
pub(super) fn set<'a>(nccl: &mut Nccl, assignments: impl Iterator<Item = (&'a str, &'a str)>) {
    for (name, value) in assignments {
        let Some(variable) = Variable::iter().find(|known| known.into_str() == name) else {
            continue;
        };
        let mut known = nccl.variables.known().cloned().unwrap_or_default();
        known.entry(variable).or_insert(Assignment { value: value.into(), file: None });
        nccl.variables = Fact::Known(known);
        if variable == Variable::TopoFile {
            let text = Fact::unreadable(Cause::Error, "the text only names it");
            nccl.topology_file.get_or_insert(TopologyFile { path: value.into(), text });
        }
    }
}
