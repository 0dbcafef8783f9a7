//! Finds and reads the files of many nodes, for `check` and `diff`.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::status::{CliError, Result};
use crate::answers::fleet::{NodeId, Roster};
use crate::snapshot::Snapshot;
use crate::{Error, import};

/// How many folders deep a fleet is searched.
const DEPTH: usize = 4;

/// The files that were named, and those within the folders.
pub(super) fn roster(paths: &[PathBuf]) -> Result<Roster> {
    if let [folder] = paths
        && folder.is_dir()
    {
        return Ok(Roster::of_folder(folder, files_of(folder)?));
    }
    let files: Result<Vec<Vec<PathBuf>>> = paths.iter().map(|path| files_of(path)).collect();
    Ok(Roster::of_files(files?.concat()))
}

/// Examines the machine in each file on every core, and hands over the results batch by batch, so
/// that few are held at once. Their order does not depend on the number of cores.
pub(super) fn read<T: Send>(
    roster: &mut Roster,
    examine: impl Fn(Snapshot) -> std::result::Result<T, Error> + Sync,
    mut take: impl FnMut(Vec<(NodeId, T)>) + Send,
) -> Result<()> {
    /// How many nodes, from all over the fleet, are read first.
    const SAMPLE: usize = 64;
    let examine_file = |file: &Path| {
        Snapshot::import(&[file]).and_then(&examine).map_err(|error| cause(file, error))
    };
    let threads = rayon::ThreadPoolBuilder::new().build().map_err(|error| {
        CliError::unanswered(format!("cannot start threads: {error}; RAYON_NUM_THREADS sets fewer"))
    })?;
    let count = roster.files().len();
    let stride = count.div_ceil(SAMPLE).max(1);
    let mut order = (0..stride).flat_map(|start| (start..count).step_by(stride)).peekable();
    let mut size = count.div_ceil(stride);
    while order.peek().is_some() {
        let batch: Vec<NodeId> = order.by_ref().take(size).collect();
        let files = batch.par_iter().map(|&node| examine_file(&roster.files()[node]));
        let results: Vec<_> = threads.install(|| files.collect());
        let mut read = Vec::new();
        for (node, result) in batch.into_iter().zip(results) {
            match result {
                Ok(value) => read.push((node, value)),
                Err(cause) => roster.set_unreadable(node, cause),
            }
        }
        threads.install(|| take(read));
        size = SAMPLE.max(4 * threads.current_num_threads());
    }
    Ok(())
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
    let mut files = Vec::new();
    gather(path, DEPTH, &mut files).map_err(|source| Error::Read { path: path.into(), source })?;
    if files.is_empty() {
        return Err(CliError::usage(format!("{} holds no files", path.display())));
    }
    files.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(files)
}

/// What cannot be followed is kept as a file, so that it is reported: a dangling link, a link to a
/// folder, or a folder that is closed or too deep.
fn gather(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, kind) = (entry.path(), entry.file_type()?);
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if kind.is_dir() && depth > 1 && gather(&path, depth - 1, files).is_ok() {
            continue;
        }
        // A pipe would block.
        if kind.is_file() || path.is_file() || path.is_dir() || !path.exists() {
            files.push(path);
        }
    }
    Ok(())
}
