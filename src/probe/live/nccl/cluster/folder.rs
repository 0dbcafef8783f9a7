//! The private folder in which the nodes meet, and the heartbeat by which they know that a node lives.
//!
//! No node trusts another's clock. A node is alive while the contents of its file keep changing.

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

pub(super) const BEAT: Duration = Duration::from_millis(500);

/// It changes a file twice a second, until it is dropped.
pub(super) struct Heartbeat {
    pub(super) path: PathBuf,
    _stop: Sender<()>,
}

impl Heartbeat {
    /// It fails if the file is there already. The file starts with `text`.
    pub(super) fn start(path: PathBuf, text: String) -> io::Result<Self> {
        let file = File::create_new(&path)?;
        let (stop, stopped) = mpsc::channel();
        let beat = move |count: u64| {
            file.write_all_at(format!("{text}\n{count}").as_bytes(), 0)
                .and_then(|()| file.sync_data())
        };
        beat(0)?;
        thread::Builder::new().spawn(move || {
            for count in
                (1..).take_while(|_| stopped.recv_timeout(BEAT) == Err(RecvTimeoutError::Timeout))
            {
                let _ = beat(count);
            }
        })?;
        Ok(Self { path, _stop: stop })
    }
}

/// The names in a folder. On NFS, a listing is fresh where the lookup of a name may not be.
pub(super) fn names(folder: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(folder)?
        .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
        .collect()
}

/// The names in a folder that are numbers, in order.
pub(super) fn numbers(folder: &Path) -> Vec<u32> {
    let mut numbers = Vec::from_iter(
        names(folder).unwrap_or_default().iter().filter_map(|name| name.parse().ok()),
    );
    numbers.sort_unstable();
    numbers
}

/// A value in a file without a name yet, which another machine will find whole.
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

/// A folder that only this user can enter, since whoever reads NCCL's id can join the ranks.
pub(super) fn private(folder: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(folder)?;
    // NFS may give root's files to another user.
    let owner = tempfile::tempfile_in(folder)
        .map_err(|error| io::Error::from(error.kind()))?
        .metadata()?
        .uid();
    let private = folder.join(format!(".topo-{owner}"));
    allow_existing(DirBuilder::new().mode(0o700).create(&private))?;
    let found = fs::symlink_metadata(&private)?;
    if !found.is_dir() || found.uid() != owner || found.mode() & 0o077 != 0 {
        return Err(io::Error::other(format!(
            "{} is not a folder that only this user can enter",
            private.display()
        )));
    }
    Ok(private)
}
