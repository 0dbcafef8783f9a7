//! The snapshot as a file.
//!
//! A new format version must still read every older one. `tests/fixtures/released` keeps a file
//! of each, which is never edited.

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Snapshot, format1, format2};
use crate::Error;
use crate::util::{clean, files, json};

pub(crate) const FORMAT: &str = "topo-snapshot";
pub(crate) const VERSION: u32 = 3;

/// What every version begins with.
#[derive(Deserialize)]
struct Header {
    format: Option<Value>,
    version: Option<Value>,
}

impl Snapshot {
    /// Reads a file of up to 64 MiB, in UTF-8 or UTF-16.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::from_json(&files::read(path.as_ref())?)
    }

    /// Writes a file, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        files::write(path.as_ref(), self.to_json().as_bytes())
    }

    /// The snapshot as JSON, laid out for people.
    pub fn to_json(&self) -> String {
        json::to_text(self)
    }

    /// Reads JSON, also where it was quoted in a mail or fenced in Markdown.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        Self::from_bare_json(text).or_else(|_| Self::from_bare_json(&unwrapped(text)?))
    }

    fn from_bare_json(text: &str) -> Result<Self, Error> {
        let (snapshot, rest) = match read_as(likely_version(text), text) {
            Ok(read) => read,
            // The header takes a pass of its own, which is spared where the guess was right.
            Err(_) => read_as(first_value::<Header>(text)?.0.version()?, text)?,
        };
        if Self::is_in(rest) {
            return Err(bad("it holds several snapshots; give each a file of its own"));
        }
        snapshot.validate()?;
        Ok(snapshot)
    }

    /// Whether a text holds a snapshot, or the start of one.
    pub(crate) fn is_in(text: &str) -> bool {
        let quoted = format!("\"{FORMAT}\"");
        memchr::memmem::find(clean::without_nul(text).as_bytes(), quoted.as_bytes()).is_some()
    }
}

impl Header {
    fn version(&self) -> Result<u32, Error> {
        if self.format.as_ref().and_then(Value::as_str) != Some(FORMAT) {
            return Err(bad(format!("it is JSON, but its \"format\" is not \"{FORMAT}\"")));
        }
        match self.version.as_ref().and_then(Value::as_u64) {
            Some(version) if version > VERSION.into() => Err(bad(format!(
                "the snapshot has format version {version}, and this topo reads up to {VERSION}; \
                 use a newer topo"
            ))),
            Some(version @ 1..) => Ok(version as u32),
            _ => Err(bad("the snapshot has no valid \"version\"")),
        }
    }
}

fn bad(message: impl Into<String>) -> Error {
    Error::BadSnapshot(message.into())
}

/// Format 2 added `origin`, and format 3 `results`.
fn likely_version(text: &str) -> u32 {
    let has = |key: &str| memchr::memmem::find(text.as_bytes(), key.as_bytes()).is_some();
    if has("\"results\"") { VERSION } else { 1 + u32::from(has("\"origin\"")) }
}

/// Reads a file that must be of this version, and returns the text after it too.
fn read_as(version: u32, text: &str) -> Result<(Snapshot, &str), Error> {
    let (snapshot, rest) = match version {
        1 => first_value(text).map(|(old, rest)| (format1::File::upgraded(old), rest))?,
        2 => first_value(text).map(|(old, rest)| (format2::File::upgraded(old), rest))?,
        _ => first_value(text)?,
    };
    if snapshot.format != FORMAT || snapshot.version != version {
        return Err(bad("the snapshot's header is damaged"));
    }
    Ok((Snapshot { version: VERSION, ..snapshot }, rest))
}

/// Parses the first JSON value, and returns the text after it too.
fn first_value<T: DeserializeOwned>(text: &str) -> Result<(T, &str), Error> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    match values.next() {
        Some(Ok(value)) => Ok((value, &text[values.byte_offset()..])),
        Some(Err(error)) if error.is_eof() => {
            Err(bad(format!("the snapshot is cut off at line {}", error.line())))
        }
        Some(Err(error)) => Err(bad(format!("the snapshot is damaged: {error}"))),
        None => Err(bad("it is empty")),
    }
}

/// Takes off what mail and Markdown put around JSON, keeping the line numbers.
fn unwrapped(text: &str) -> Result<String, Error> {
    let text = clean::plain_characters(text);
    let mut lines: Vec<&str> = text.lines().map(clean::unquoted).collect();
    match lines.iter().position(|line| line.starts_with('{')) {
        Some(start) => lines[..start].fill(""),
        None if text.trim().is_empty() => {}
        None => {
            return Err(bad("it is not a snapshot, which is the JSON that `topo snapshot` writes"));
        }
    }
    Ok(lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schema_is_that_of_the_types() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/data/snapshot.schema.json");
        let mut schema = schemars::schema_for!(Snapshot);
        schema.insert("description".into(), "What `topo snapshot` writes.".into());
        stand_in::assert_current(path, &json::to_text(schema));
    }
}
