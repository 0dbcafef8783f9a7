//! Finds and reads the files of many nodes, for `check` and `diff`.

use std::fs;
use std::path::{Path, PathBuf};

use super::status::{CliError, Result};
use crate::answers::fleet::{NodeId, Roster};
use crate::snapshot::Snapshot;
use crate::{Error, import};

/// Examines the machine in each file that was named, and in each that lies right inside a folder.
pub(super) fn read<T: Send>(
    paths: &[PathBuf],
    examine: impl Fn(Snapshot) -> std::result::Result<T, Error> + Sync,
    take: impl FnMut(Vec<(NodeId, T)>) + Send,
) -> Result<Roster> {
    let mut roster = match paths {
        [folder] if folder.is_dir() => Roster::of_folder(files_of(folder)?),
        _ => {
            let files: Result<Vec<Vec<PathBuf>>> =
                paths.iter().map(|path| files_of(path)).collect();
            Roster::of_files(files?.concat())
        }
    };
    let examine_file = |file: &Path| {
        Snapshot::import(&[file]).and_then(&examine).map_err(|error| cause(file, error))
    };
    let threads = rayon::ThreadPoolBuilder::new().build().map_err(|error| {
        CliError::unanswered(format!("cannot start threads: {error}; RAYON_NUM_THREADS sets fewer"))
    })?;
    threads.install(|| roster.read(examine_file, take));
    Ok(roster)
}

/// What went wrong, without the file's name.
fn cause(file: &Path, error: Error) -> String {
    if let Error::Read { source, .. } = error {
        return source.to_string();
    }
    let message = error.to_string();
    let after_name = message.strip_prefix(&import::title(file));
    after_name.map_or(&*message, |rest| rest.trim_start_matches([':', ',', ' '])).into()
}

/// The file itself, or those of a folder that are not hidden.
fn files_of(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let unreadable = |source| Error::Read { path: path.into(), source };
    let mut files = Vec::new();
    for entry in fs::read_dir(path).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let file = entry.path();
        // A pipe would block. A dangling link is kept, so that it is reported.
        let is_file =
            entry.file_type().is_ok_and(|kind| kind.is_file()) || file.is_file() || !file.exists();
        if is_file && !entry.file_name().as_encoded_bytes().starts_with(b".") {
            files.push(file);
        }
    }
    if files.is_empty() {
        return Err(CliError::usage(format!("{} holds no files", path.display())));
    }
    files.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(files)
}
