//! Finds and reads the files of many nodes, for `check` and `diff`.

use std::fs;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use walkdir::{DirEntry, WalkDir};

use super::status::{CliError, Result};
use crate::answers::fleet::{NodeId, Roster};
use crate::snapshot::Snapshot;
use crate::{Error, import};

/// How many levels of subfolders are searched for the files of a fleet.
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

/// Examines the files in parallel, and passes the results to `take` in batches to limit memory use.
/// The order of the results does not depend on the number of cores.
pub(super) fn read<T: Send>(
    roster: &mut Roster,
    examine: impl Fn(Snapshot) -> std::result::Result<T, Error> + Sync,
    mut take: impl FnMut(Vec<(NodeId, T)>) + Send,
) -> Result<()> {
    /// The size of the first batch, which is sampled evenly from the whole fleet.
    const SAMPLE: usize = 64;
    let examine_file = |file: &Path| {
        Snapshot::import(&[file]).and_then(&examine).map_err(|error| cause(file, error))
    };
    let threads = rayon::ThreadPoolBuilder::new().build().map_err(|error| {
        CliError::unanswered(format!(
            "cannot start threads: {error}; set RAYON_NUM_THREADS to use fewer"
        ))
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

/// The path itself if it is a file. For a folder, all the files in it that are not hidden.
fn files_of(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    fs::read_dir(path).map_err(|source| Error::Read { path: path.into(), source })?;
    let is_hidden = |entry: &DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".");
    let entries = WalkDir::new(path).min_depth(1).max_depth(DEPTH).into_iter();
    let mut files = Vec::new();
    // An entry that cannot be searched stays in the list, so that it is reported as unreadable: a
    // dangling link, a link to a folder, or a folder that is inaccessible or nested too deeply.
    for entry in entries.filter_entry(|entry| !is_hidden(entry)) {
        match entry {
            Ok(entry) if entry.file_type().is_dir() && entry.depth() < DEPTH => {}
            Ok(entry) => files.push(entry.into_path()),
            Err(error) => files.extend(error.path().map(PathBuf::from)),
        }
    }
    // Skip special files, because reading a pipe would block.
    files.retain(|path| path.is_file() || path.is_dir() || !path.exists());
    if files.is_empty() {
        return Err(CliError::usage(format!("the folder {} contains no files", path.display())));
    }
    files.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(files)
}
