//! Reads the outputs of `nvidia-smi` other than its matrix.

pub(super) mod errors;
mod fabric;
mod health;
pub(super) mod nvlink;
pub(super) mod p2p;
pub(super) mod query;
pub(super) mod query_xml;
pub(super) mod table;

use crate::snapshot::Fact;

/// A GPU's UUID, unless the person who shared the text has redacted it.
fn uuid(text: &str) -> Fact<String> {
    let digits = text.strip_prefix("GPU-").unwrap_or_default();
    let is_whole = digits.len() == 36 && digits.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    if is_whole { Fact::Known(text.into()) } else { Fact::NotCollected }
}
