//! Users' files: read within a limit and in whatever encoding they were saved, written whole.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::Error;

/// The largest input. A snapshot of eight GPUs is near 100 KiB.
const LIMIT_MIB: u64 = 64;

/// Reads a file as text.
pub(crate) fn read(path: &Path) -> Result<String, Error> {
    let text = File::open(path).and_then(|file| {
        within_limit(file.metadata()?.len())?;
        read_from(file)
    });
    text.map_err(|source| Error::Read { path: path.into(), source })
}

/// Reads a stream as text, and stops reading at the limit.
pub(crate) fn read_from(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    source.take((LIMIT_MIB << 20) + 1).read_to_end(&mut bytes)?;
    within_limit(bytes.len() as u64)?;
    Ok(decode(bytes))
}

fn within_limit(size: u64) -> io::Result<()> {
    if size > LIMIT_MIB << 20 {
        return Err(io::Error::other(format!("it is larger than the limit of {LIMIT_MIB} MiB")));
    }
    Ok(())
}

/// Decodes UTF-8 or UTF-16, with or without a byte-order mark.
fn decode(bytes: Vec<u8>) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| -> String {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let mut text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=0xff, 0, 1..=0xff, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0xff, 0, 1..=0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes).unwrap_or_else(|error| with_latin1(error.as_bytes())),
    };
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    text
}

/// Takes stray bytes as Latin-1, in which Windows saves a non-breaking space.
fn with_latin1(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|&byte| char::from(byte)));
    }
    text
}

/// Writes a file whole or not at all.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    replace(path, bytes).map_err(|source| Error::Write { path: path.into(), source })
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|old| !old.is_file()) {
        // A pipe or /dev/null must be written to, not replaced.
        return fs::write(path, bytes);
    }
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = target.parent().unwrap_or(&target);
    let mut draft = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
        // tempfile's message names the draft, which the user never heard of.
        .map_err(|error| io::Error::from(error.kind()))?;
    if let Some(old) = existing {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(target)?;
    Ok(())
}
