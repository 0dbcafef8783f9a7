//! Reads users' files up to a size limit, and writes them atomically.

use std::borrow::Cow;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::PROC_SUPER_MAGIC;
use rustix::io::Errno;

use crate::Error;

/// The largest input, in bytes. A snapshot of eight GPUs is near 100 KiB.
pub(crate) const LIMIT: u64 = 64 << 20;

/// Reads a file as text.
pub(crate) fn read(path: &Path) -> Result<String, Error> {
    let bytes = bytes(path).map_err(|source| Error::Read { path: path.into(), source })?;
    Ok(decode(&bytes).into_owned())
}

fn bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LIMIT + 1).read_to_end(&mut bytes)?;
    within_limit(bytes.len() as u64)?;
    Ok(bytes)
}

/// Decodes bytes as UTF-8, unless a byte-order mark names another encoding.
pub(crate) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

pub(crate) fn within_limit(size: u64) -> io::Result<()> {
    if size > LIMIT {
        let mib = LIMIT >> 20;
        return Err(io::Error::other(format!("it is larger than the limit of {mib} MiB")));
    }
    Ok(())
}

/// Writes a file atomically. Symbolic links, the owner and the mode stay as they are.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    write_to(path, bytes).map_err(|source| Error::Write { path: path.into(), source })
}

/// Checks that [`write`] would find the folder and have permission, without changing anything.
/// Returns the file's canonical path, so that two spellings of one file compare equal.
pub(crate) fn prepare(path: &Path) -> Result<PathBuf, Error> {
    let prepared = follow_links(path).and_then(|target| {
        let folder = fs::canonicalize(target.parent().unwrap_or(&target))?;
        match fs::symlink_metadata(&target) {
            Ok(old) if old.is_dir() => return Err(Errno::ISDIR.into()),
            Ok(old) if old.is_file() => refuse_read_only(&target, &old)?,
            Ok(_) => return Ok(target),
            Err(_) => {}
        }
        tempfile::tempfile_in(&folder).map_err(|error| io::Error::from(error.kind()))?;
        Ok(folder.join(target.file_name().unwrap_or_default()))
    });
    prepared.map_err(|source| Error::Write { path: path.into(), source })
}

fn refuse_read_only(path: &Path, old: &Metadata) -> io::Result<()> {
    if old.permissions().readonly() {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is read-only"));
    }
    File::options().write(true).open(path).map(drop)
}

fn write_to(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let target = follow_links(path)?;
    let old = match fs::symlink_metadata(&target) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return replace(&target, None, bytes);
        }
        old => old?,
    };
    if !old.is_file() {
        // The target is a pipe, a device or an open descriptor. Append, to keep what was already
        // written to it.
        return File::options().append(true).open(&target)?.write_all(bytes);
    }
    refuse_read_only(&target, &old)?;
    replace(&target, Some(&old), bytes)
}

/// Where a path leads, whether or not a file is there. The links of `/proc`, behind `/dev/stdout`
/// and `/dev/fd`, are open descriptors rather than names, and are not followed.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    /// The kernel's own limit.
    const MOST_LINKS: usize = 40;
    let mut path = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let (Some(folder), Ok(target)) = (path.parent(), fs::read_link(&path)) else {
            return Ok(path);
        };
        if rustix::fs::statfs(folder)?.f_type == PROC_SUPER_MAGIC {
            return Ok(path);
        }
        path = folder.join(target);
    }
    Err(Errno::LOOP.into())
}

/// Writes a temporary file beside the target, and renames it.
fn replace(target: &Path, old: Option<&Metadata>, bytes: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(target.parent().unwrap_or(target))
        // Drop tempfile's message, because it names a temporary file that the user does not know.
        .map_err(|error| io::Error::from(error.kind()))?;
    if let Some(old) = old {
        // Only root can change a file's owner. Any other user becomes the owner, as with `mv`.
        let _ = fchown(draft.as_file(), Some(old.uid()), Some(old.gid()));
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.as_file_mut().write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(target)?;
    Ok(())
}
