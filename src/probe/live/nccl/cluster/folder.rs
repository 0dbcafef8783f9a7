//! The private folder through which the nodes communicate, and the heartbeat that shows that a node
//! is still running.
//!
//! The nodes' clocks may differ, so no timestamps are compared. A node counts as alive while the
//! contents of its heartbeat file keep changing.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

pub(super) const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

/// A thread that rewrites a file twice a second, until this value is dropped.
pub(super) struct Heartbeat {
    pub(super) path: PathBuf,
    _stop: Sender<()>,
}

impl Heartbeat {
    /// Creates the file, whose first line is `text`. Fails if the file already exists.
    pub(super) fn start(path: PathBuf, text: String) -> io::Result<Self> {
        let file = File::create_new(&path)?;
        let (stop, stopped) = mpsc::channel();
        let beat = move |count: u64| {
            file.write_all_at(format!("{text}\n{count}").as_bytes(), 0)
                .and_then(|()| file.sync_data())
        };
        beat(0)?;
        thread::Builder::new().spawn(move || {
            for count in (1..).take_while(|_| {
                stopped.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout)
            }) {
                let _ = beat(count);
            }
        })?;
        Ok(Self { path, _stop: stop })
    }
}

/// Lists a folder. On NFS, a listing is up to date even when the lookup of a single name may be
/// answered from a stale cache.
pub(super) fn names(folder: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(folder)?
        .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
        .collect()
}

/// The names in a folder that are numbers, in ascending order.
pub(super) fn numbers(folder: &Path) -> Vec<u32> {
    let mut numbers = Vec::from_iter(
        names(folder).unwrap_or_default().iter().filter_map(|name| name.parse().ok()),
    );
    numbers.sort_unstable();
    numbers
}

/// Writes a value to a temporary file and syncs it. The caller then renames the file, so another
/// machine never reads it half written.
pub(super) fn draft(folder: &Path, value: &impl Serialize) -> io::Result<NamedTempFile> {
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(&serde_json::to_vec(value)?)?;
    draft.as_file().sync_data()?;
    Ok(draft)
}

pub(super) fn read<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

pub(super) fn allow_existing(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}

/// Makes a subfolder that only this user can enter, because anyone who reads NCCL's unique id can
/// join the communicator.
pub(super) fn private(folder: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(folder)?;
    // NFS may map root to another user (root squash), so find out who owns a file that we create.
    let owner = tempfile::tempfile_in(folder)
        .map_err(|error| io::Error::from(error.kind()))?
        .metadata()?
        .uid();
    let private = folder.join(format!(".topo-{owner}"));
    allow_existing(DirBuilder::new().mode(0o700).create(&private))?;
    let found = fs::symlink_metadata(&private)?;
    if !found.is_dir() || found.uid() != owner || found.mode() & 0o077 != 0 {
        return Err(io::Error::other(format!(
            "{} must be a folder that only this user can enter; remove it, or use another folder",
            private.display()
        )));
    }
    Ok(private)
}
