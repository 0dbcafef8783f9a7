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

/// Escapes the characters that could control a terminal, in text from a device, a file or a user.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let is_unsafe = character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if is_unsafe { safe.extend(character.escape_default()) } else { safe.push(character) }
    }
    safe
}

fn key_of(device: &Device) -> String {
    device.id.to_string()
}

/// Rounds a rate to two decimals for JSON, because further digits are noise.
fn rounded(rate: Option<f64>) -> Option<f64> {
    rate.map(|rate| (rate * 100.0).round() / 100.0)
}

/// Adds the members that every answer's JSON has, and returns the text.
fn finished_json(json: Object, modelled: bool, unknowns: &[Unknown]) -> String {
    json.with("modelled", modelled).with("unknown", unknowns).into_text()
}
