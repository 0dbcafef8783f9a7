//! JSON that a person can read: indented, but with anything short kept on one line. It is ASCII
//! only, which survives any mail program and is safe on a terminal.

use std::fmt::{self, Write};
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de::{self, Visitor};
use serde::{Serialize, Serializer};
use serde_json::Value;

/// The most that a nested value may take and still stay on one line.
const SHORT: usize = 90;
const PLAIN_DATA: &str = "plain data, with text for keys, can be written to memory";

pub(crate) fn to_text(value: impl Serialize) -> String {
    lay_out(&serde_json::to_string(&value).expect(PLAIN_DATA))
}

/// An object that is written member by member. A tree of values for every pair of a large machine
/// would take ten times the memory of its text.
#[derive(Default)]
pub(crate) struct Object(Vec<u8>);

type Writer<'a> = serde_json::Serializer<&'a mut Vec<u8>>;

impl Object {
    pub(crate) fn with(self, name: &str, value: impl Serialize) -> Self {
        self.member(name, |writer| value.serialize(writer))
    }

    pub(crate) fn with_list(self, name: &str, items: impl Iterator<Item: Serialize>) -> Self {
        self.member(name, |writer| writer.collect_seq(items))
    }

    pub(crate) fn with_map<K: Serialize, V: Serialize>(
        self,
        name: &str,
        entries: impl Iterator<Item = (K, V)>,
    ) -> Self {
        self.member(name, |writer| writer.collect_map(entries))
    }

    pub(crate) fn into_text(mut self) -> String {
        if self.0.is_empty() {
            self.0.push(b'{');
        }
        self.0.push(b'}');
        lay_out(&String::from_utf8_lossy(&self.0))
    }

    fn member(
        mut self,
        name: &str,
        write: impl FnOnce(&mut Writer<'_>) -> serde_json::Result<()>,
    ) -> Self {
        self.0.push(if self.0.is_empty() { b'{' } else { b',' });
        serde_json::to_writer(&mut self.0, name).expect(PLAIN_DATA);
        self.0.push(b':');
        write(&mut Writer::new(&mut self.0)).expect(PLAIN_DATA);
        self
    }
}

/// Takes the members of what `json!({ .. })` gives.
impl From<Value> for Object {
    fn from(value: Value) -> Self {
        let members = value.as_object().into_iter().flatten();
        members.fold(Self::default(), |object, (name, value)| object.with(name, value))
    }
}

fn lay_out(compact: &str) -> String {
    let mut out = String::with_capacity(compact.len() * 3 / 2);
    let (mut rest, mut depth) = (compact, 0);
    while let Some(token) = next_token(&mut rest) {
        match token {
            "{" | "[" => {
                out += token;
                if depth > 0 && finish_on_one_line(&mut rest, &mut out) {
                    continue;
                }
                depth += 1;
                new_line(depth, &mut out);
            }
            "}" | "]" => {
                depth -= 1;
                new_line(depth, &mut out);
                out += token;
            }
            "," => {
                out += token;
                new_line(depth, &mut out);
            }
            ":" => out += ": ",
            scalar => push_ascii(scalar, &mut out),
        }
    }
    out + "\n"
}

/// Writes the rest of a value that has just been opened, if it is short. If not, does nothing.
fn finish_on_one_line(rest: &mut &str, out: &mut String) -> bool {
    let (start, mut ahead, mut open) = (out.len(), *rest, 1);
    while let Some(token) = next_token(&mut ahead) {
        push_ascii(token, out);
        match token {
            "{" | "[" => open += 1,
            "}" | "]" => open -= 1,
            "," | ":" => out.push(' '),
            _ if out.len() - start >= SHORT => break,
            _ => {}
        }
        if open == 0 {
            *rest = ahead;
            return true;
        }
    }
    out.truncate(start);
    false
}

/// Takes a punctuation mark or a scalar off JSON that has no white space.
fn next_token<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let bytes = rest.as_bytes();
    let length = match bytes.first()? {
        b'{' | b'[' | b'}' | b']' | b',' | b':' => 1,
        b'"' => {
            let mut end = 1;
            while bytes[end] != b'"' {
                end += if bytes[end] == b'\\' { 2 } else { 1 };
            }
            end + 1
        }
        _ => rest.find([',', '}', ']']).unwrap_or(rest.len()),
    };
    let token;
    (token, *rest) = rest.split_at(length);
    Some(token)
}

fn new_line(depth: usize, out: &mut String) {
    out.push('\n');
    out.extend(std::iter::repeat_n("  ", depth));
}

fn push_ascii(text: &str, out: &mut String) {
    for character in text.chars() {
        if character < '\x7f' {
            out.push(character);
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(out, "\\u{unit:04x}");
            }
        }
    }
}

/// Reads a value that is stored as text, without a copy of that text.
pub(crate) struct Parsed<T>(PhantomData<T>);

impl<T> Default for Parsed<T> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: FromStr<Err: fmt::Display>> Visitor<'_> for Parsed<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn any_value() -> impl Strategy<Value = Value> {
        let text = || {
            prop::collection::vec(
                prop::sample::select(vec!['"', '\\', ',', '}', ':', 'a', '\x7f', '𝄞']),
                0..30,
            )
        };
        let text = move || text().prop_map(String::from_iter);
        let leaf = prop_oneof![any::<i32>().prop_map(Value::from), text().prop_map(Value::from)];
        leaf.prop_recursive(4, 40, 5, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
                prop::collection::vec((text(), inner), 0..5).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::util::testing::seeded(128))]

        #[test]
        fn laying_out_changes_no_value(value in any_value()) {
            let text = Object::default().with("all", &value).into_text();
            assert!(text.is_ascii());
            assert_eq!(serde_json::from_str::<Value>(&text).unwrap()["all"], value);
        }
    }
}
