//! Turns answers into bytes. Nothing here reads the machine or prints.
mod graph;
mod names;
#[cfg(feature = "cli")]
pub(crate) mod pages;
mod report;
pub(crate) mod smi;

pub use graph::dot;
pub use smi::smi_matrix;

use crate::answers::Unknown;
use crate::topology::Device;
use crate::util::json::Object;

/// Text from a device, a file or a user, with whatever could steer a terminal made visible.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let steers = character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if steers { safe.extend(character.escape_default()) } else { safe.push(character) }
    }
    safe
}

fn key_of(device: &Device) -> String {
    device.id.to_string()
}

/// A rate for JSON, without the noise of its last digits.
fn rounded(rate: Option<f64>) -> Option<f64> {
    rate.map(|rate| (rate * 100.0).round() / 100.0)
}

/// An answer's JSON, with the members that all have.
fn finished_json(json: Object, modelled: bool, unknowns: &[Unknown]) -> String {
    json.with("modelled", modelled).with("unknown", unknowns).into_text()
}
