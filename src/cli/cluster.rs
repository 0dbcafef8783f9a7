//! One node's part in `topo check --cluster`.

use std::path::Path;
use std::{fs, io};

use super::live;
use super::source::{self, Input, Source};
use super::status::{CliError, Result};
use crate::answers::fleet::{Roster, file_name};
use crate::drive::partners;
use crate::probe::cluster::Meeting;
use crate::probe::{LiveTest, Scope};
use crate::topology::Topology;
use crate::util::files;

/// Checks this node, tests it together with the other nodes if it `passes`, and saves its snapshot.
/// Returns the files of all nodes on the one node that writes the report, and `None` on the others.
pub(super) fn take_part(
    source: &Source,
    folder: &Path,
    test: &LiveTest,
    passes: impl Fn(&Topology<'_>) -> bool,
) -> Result<Option<Roster>> {
    let Input::Machine { probe, drivers: true, .. } = &source.input else {
        return Err(CliError::usage(
            "--cluster needs a live machine with its drivers, so it cannot be used with saved \
             files, an example or --no-driver",
        ));
    };
    live::watch(probe.clone(), |probe| {
        let mut meeting = Meeting::prepare(probe, folder).map_err(CliError::usage)?;
        let node = meeting.node();
        let left = |error: io::Error| match error.kind() {
            io::ErrorKind::AlreadyExists => CliError::usage(error.to_string()),
            _ => CliError::unanswered(format!("node {node} has left the cluster test: {error}")),
        };
        let file = folder.join(file_name(node));
        files::prepare(&file)?;
        meeting.open().map_err(left)?;
        // Remove the old snapshot, so that an earlier pass is not reported if this node dies.
        let _ = fs::remove_file(&file);

        let mut snapshot = source::with_warnings(probe.test_within(test, &Scope::everything())?);
        let passed = passes(&Topology::of_any(&snapshot));
        partners::test(probe, test, &mut snapshot, passed, &mut meeting).map_err(left)?;
        files::write(&file, snapshot.to_json().as_bytes())?;
        let saved = meeting.close().map_err(left)?;
        Ok(saved.map(|nodes| {
            Roster::of_folder(
                folder,
                nodes.into_iter().map(|node| folder.join(file_name(node))).collect(),
            )
        }))
    })
}
