//! Brings a file of an older format to the current one, one version at a time.
//!
//! Each step only moves JSON, and leaves in place whatever it does not know. So the types still
//! refuse a damaged file, and no field is dropped. `tests/fixtures/released` has files of each format.

mod format1;
mod format2;
mod format3;

use serde::de::Error;
use serde_json::{Map, Value, json};

use super::Snapshot;
use super::file::VERSION;

type Object = Map<String, Value>;

/// A step returns `None` if the file lacks a part that every file of its format has.
const STEPS: [fn(&mut Object) -> Option<()>; VERSION as usize - 1] =
    [format1::upgrade, format2::upgrade, format3::upgrade];

pub(super) fn from(version: u32, mut file: Object) -> serde_json::Result<Snapshot> {
    for step in &STEPS[version as usize - 1..] {
        step(&mut file).ok_or_else(|| {
            Error::custom(format!("it lacks a field that format version {version} requires"))
        })?;
    }
    file.insert("version".into(), VERSION.into());
    serde_json::from_value(file.into())
}

/// The members of a fact that is known.
fn known(fact: Option<&mut Value>) -> Option<&mut Object> {
    fact?.as_object_mut().filter(|members| !members.contains_key("missing"))
}

fn not_collected() -> Value {
    json!({ "missing": "not-collected" })
}

/// Takes out a member that is a list. One that is not there is an empty list.
fn take_list(object: &mut Object, name: &str) -> Option<Vec<Value>> {
    object.remove(name).map_or(Some(Vec::new()), |list| serde_json::from_value(list).ok())
}

fn into_object(value: Value) -> Option<Object> {
    if let Value::Object(members) = value { Some(members) } else { None }
}
