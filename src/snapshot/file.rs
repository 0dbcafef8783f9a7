//! The snapshot as a file.
//!
//! Older formats are upgraded as they are read: see `upgrade`.

use std::borrow::Cow;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Snapshot, upgrade};
use crate::Error;
use crate::util::{clean, files, json};

pub(crate) const FORMAT: &str = "topo-snapshot";
pub(crate) const VERSION: u32 = 4;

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

    /// Writes a file atomically, so that it is never left half written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        files::write(path.as_ref(), self.to_json().as_bytes())
    }

    /// The snapshot as JSON, laid out for people.
    pub fn to_json(&self) -> String {
        json::to_text(self)
    }

    /// Reads JSON, even if it was quoted in an email or fenced in Markdown.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        let text = unwrapped(text)?;
        let (snapshot, rest): (Self, _) = match first_value::<Header>(&text)?.0.version()? {
            VERSION => first_value(&text)?,
            older => {
                let (file, rest) = first_value(&text)?;
                (upgrade::from(older, file).map_err(damaged)?, rest)
            }
        };
        if Self::is_in(rest) {
            return Err(bad("it contains several snapshots; put each one in its own file"));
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

fn damaged(error: serde_json::Error) -> Error {
    bad(format!("the snapshot is damaged: {error}"))
}

/// Parses the first JSON value, and returns the text after it too.
fn first_value<T: DeserializeOwned>(text: &str) -> Result<(T, &str), Error> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    match values.next() {
        Some(Ok(value)) => Ok((value, &text[values.byte_offset()..])),
        Some(Err(error)) if error.is_eof() => {
            Err(bad(format!("the snapshot is cut off at line {}", error.line())))
        }
        Some(Err(error)) => Err(damaged(error)),
        None => Err(bad("it is empty")),
    }
}

/// Removes what email and Markdown put around JSON, and keeps the line numbers unchanged.
fn unwrapped(text: &str) -> Result<Cow<'_, str>, Error> {
    if text.starts_with("{\n") && text.is_ascii() {
        return Ok(text.into());
    }
    let text = clean::plain_characters(text);
    let mut lines: Vec<&str> = text.lines().map(clean::unquoted).collect();
    match lines.iter().position(|line| line.starts_with('{')) {
        Some(start) => lines[..start].fill(""),
        None if text.trim().is_empty() => {}
        None => {
            return Err(bad("it is not a snapshot, which is the JSON that `topo snapshot` writes"));
        }
    }
    Ok(lines.join("\n").into())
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
