//! Indented JSON. It is ASCII only, which survives any mail program and is safe on a terminal.

use std::fmt::Write;

use itertools::Itertools;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::ser::PrettyFormatter;

const PLAIN_DATA: &str = "plain data, with text for keys, can be written to memory";

pub(crate) fn to_text(value: impl Serialize) -> String {
    as_ascii(&serde_json::to_string_pretty(&value).expect(PLAIN_DATA))
}

/// An object that is written member by member. A tree of values for every pair of a large machine
/// would take ten times the memory of its text.
#[derive(Default)]
pub(crate) struct Object(Vec<String>);

type Writer<'a> = serde_json::Serializer<&'a mut Vec<u8>, PrettyFormatter<'static>>;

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

    pub(crate) fn into_text(self) -> String {
        as_ascii(&format!("{{\n{}\n}}", self.0.into_iter().format(",\n")))
    }

    fn member(
        mut self,
        name: &str,
        write: impl FnOnce(&mut Writer<'_>) -> serde_json::Result<()>,
    ) -> Self {
        let mut value = Vec::new();
        write(&mut Writer::pretty(&mut value)).expect(PLAIN_DATA);
        let indented = String::from_utf8_lossy(&value).replace('\n', "\n  ");
        self.0.push(format!("  {}: {indented}", Value::from(name)));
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

/// Escapes non-ASCII characters, which can occur only inside strings, and adds the final newline.
fn as_ascii(json: &str) -> String {
    let mut text = String::with_capacity(json.len() + 1);
    for character in json.chars() {
        if character < '\x7f' {
            text.push(character);
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(text, "\\u{unit:04x}");
            }
        }
    }
    text + "\n"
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
        fn writing_changes_no_value(value in any_value()) {
            let text = Object::default().with("all", &value).into_text();
            assert!(text.is_ascii());
            assert_eq!(serde_json::from_str::<Value>(&text).unwrap()["all"], value);
        }
    }
}
