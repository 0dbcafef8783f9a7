//! Helpers that any module may use.

pub(crate) mod clean;
pub(crate) mod error;
pub(crate) mod files;
pub(crate) mod json;
pub(crate) mod parse_error;
pub(crate) mod pattern;
pub(crate) mod table;
#[cfg(test)]
pub(crate) mod testing;
pub(crate) mod words;
pub(crate) mod xml;
