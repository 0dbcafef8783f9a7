//! What a reader gives back.

use std::ops::Range;

use super::ParseError;
use crate::snapshot::Snapshot;

/// What one reader made of a text.
#[derive(Default)]
pub(super) struct Found {
    /// The snapshots that were read. In each, any fact that the format does not give is unknown.
    pub(super) parts: Vec<Snapshot>,
    /// Set if the format was found, but is cut off or too damaged to use.
    pub(super) error: Option<ParseError>,
    /// A range of the text that would mislead later readers, and the text to replace it with.
    pub(super) taken: Option<(Range<usize>, String)>,
}

impl From<Option<Snapshot>> for Found {
    fn from(part: Option<Snapshot>) -> Self {
        Self { parts: Vec::from_iter(part), ..Self::default() }
    }
}

impl From<Result<Snapshot, ParseError>> for Found {
    fn from(result: Result<Snapshot, ParseError>) -> Self {
        result.map_or_else(
            |error| Self { error: Some(error), ..Self::default() },
            |part| Some(part).into(),
        )
    }
}
