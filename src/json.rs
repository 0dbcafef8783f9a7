//! JSON that a person can read: indented, but with anything short kept on one line.

use std::fmt::Write;

use serde::Serialize;
use serde_json::Value;

/// The most that a nested value may take and still stay on one line.
const SHORT: usize = 90;

/// Writes a value as ASCII-only JSON, which survives any mail program and is safe on a terminal.
pub(crate) fn to_text(value: impl Serialize) -> String {
    let value = serde_json::to_value(value).expect("every map has keys that are text");
    let mut text = String::new();
    spread(&value, 0, &mut text);
    text + "\n"
}

fn spread(value: &Value, depth: usize, out: &mut String) {
    let start = out.len();
    if depth > 0 && one_line(value, start + SHORT, out) {
        return;
    }
    out.truncate(start);
    let Some((open, members, close)) = members(value) else {
        return scalar(value, out);
    };
    out.push(open);
    for (index, (key, member)) in members.enumerate() {
        out.push_str(if index == 0 { "\n" } else { ",\n" });
        out.push_str(&"  ".repeat(depth + 1));
        name(key, out);
        spread(member, depth + 1, out);
    }
    let _ = write!(out, "\n{}{close}", "  ".repeat(depth));
}

/// Writes a value on one line, and gives up once the output is longer than `end`.
fn one_line(value: &Value, end: usize, out: &mut String) -> bool {
    let Some((open, members, close)) = members(value) else {
        scalar(value, out);
        return out.len() <= end;
    };
    out.push(open);
    for (index, (key, member)) in members.enumerate() {
        out.push_str(if index == 0 { "" } else { ", " });
        name(key, out);
        if !one_line(member, end, out) {
            return false;
        }
    }
    out.push(close);
    true
}

type Members<'a> = Box<dyn Iterator<Item = (Option<&'a str>, &'a Value)> + 'a>;

fn members(value: &Value) -> Option<(char, Members<'_>, char)> {
    match value {
        Value::Array(items) => Some(('[', Box::new(items.iter().map(|item| (None, item))), ']')),
        Value::Object(map) => {
            Some(('{', Box::new(map.iter().map(|(key, item)| (Some(key.as_str()), item))), '}'))
        }
        _ => None,
    }
}

fn name(key: Option<&str>, out: &mut String) {
    if let Some(key) = key {
        scalar(&key.into(), out);
        out.push_str(": ");
    }
}

fn scalar(value: &Value, out: &mut String) {
    for character in value.to_string().chars() {
        if character < '\x7f' {
            out.push(character);
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(out, "\\u{unit:04x}");
            }
        }
    }
}
