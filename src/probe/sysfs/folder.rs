//! Turns the files of one folder into facts.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::{fs, io};

use sysfs_class::SysClass;

use super::{Sysfs, classes::Plain};
use crate::snapshot::{Cause, Fact};

/// The largest file that is read. No real attribute is near this size: the kernel reports one page
/// for each.
const LIMIT: u64 = 16 << 20;

/// A folder that records a warning for each file that it cannot read. The module `classes` adds the
/// attributes of each class.
pub(super) struct Folder<'a, F = Plain> {
    sysfs: &'a Sysfs,
    files: F,
}

impl<'a, F: SysClass> Folder<'a, F> {
    pub(super) fn new(sysfs: &'a Sysfs, files: F) -> Self {
        Self { sysfs, files }
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    pub(super) fn below(&self, name: &str) -> Folder<'a> {
        Folder::new(self.sysfs, Plain(self.path(name)))
    }

    /// A file that not every machine has.
    pub(super) fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Fact<T> {
        self.fact(name, self.parse(name))
    }

    /// A file that not every machine has, and that may be empty.
    pub(super) fn text(&self, name: &str) -> Fact<String> {
        self.fact(name, self.ensure_plain(name).and_then(|()| self.files.read_file(name)))
            .map(|text| text.trim().into())
    }

    /// A file that is not worth a warning, whatever is wrong with it.
    pub(super) fn if_readable<T: FromStr<Err: Display>>(&self, name: &str) -> Option<T> {
        self.parse(name).ok()
    }

    /// A file whose absence is worth a warning.
    pub(super) fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Fact<T> {
        self.optional(name).or_else(|| self.unreadable(name, "no such file"))
    }

    fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> io::Result<T> {
        self.ensure_plain(name)?;
        let text = self.files.read_file(name)?;
        // The kernel writes an empty list as a newline, so a file with no bytes at all is an error.
        if text.is_empty() {
            return Err(io::Error::other("the file is empty"));
        }
        text.trim().parse().map_err(|error| {
            let start: String = text.trim().chars().take(40).collect();
            io::Error::other(format!("cannot parse {start:?}: {error}"))
        })
    }

    /// Opens a file that is to be read in part.
    pub(super) fn open(&self, name: &str) -> Fact<fs::File> {
        self.fact(name, self.ensure_plain(name).and_then(|()| fs::File::open(self.path(name))))
    }

    /// A copied tree can hold a pipe or a device, and reading that would never end.
    fn ensure_plain(&self, name: &str) -> io::Result<()> {
        let metadata = fs::metadata(self.path(name))?;
        if !metadata.is_file() || metadata.len() > LIMIT {
            return Err(io::Error::other("it is not a regular file, or it is too large"));
        }
        Ok(())
    }

    /// Where a link points, without following it.
    pub(super) fn link(&self, name: &str) -> Fact<PathBuf> {
        self.fact(name, fs::read_link(self.path(name)))
    }

    /// The names in the folder, sorted.
    pub(super) fn entries(&self) -> Fact<Vec<String>> {
        let names = fs::read_dir(self.files.path()).and_then(|entries| {
            let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
            names.collect::<io::Result<Vec<String>>>()
        });
        self.fact("", names).map(|mut names| {
            names.sort();
            names
        })
    }

    fn fact<T>(&self, name: &str, result: io::Result<T>) -> Fact<T> {
        match result {
            Ok(value) => Fact::Known(value),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Fact::Absent,
            Err(error) => self.unreadable(name, error),
        }
    }

    /// Records a warning about a file, and returns an unreadable fact with the same text as its
    /// reason.
    pub(super) fn unreadable<T>(&self, name: &str, cause: impl Display) -> Fact<T> {
        Fact::unreadable(Cause::Error, self.warn(name, cause))
    }

    pub(super) fn warn(&self, name: &str, cause: impl Display) -> String {
        let path = self.path(name);
        let inside = path.strip_prefix(&self.sysfs.root).unwrap_or(&path);
        let warning = format!("/{}: {cause}", inside.display());
        self.sysfs.warnings.borrow_mut().insert(warning.clone());
        warning
    }
}
