//! What a reader gives back.

use std::ops::Range;

use super::ParseError;
use crate::snapshot::Snapshot;

/// What one reader made of a text.
#[derive(Default)]
pub(super) struct Found {
    /// In each, all that the format does not tell is unknown.
    pub(super) parts: Vec<Snapshot>,
    /// It was there, but cut off or damaged beyond use.
    pub(super) error: Option<ParseError>,
    /// A stretch that would mislead the later readers, and what they get in its place.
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
