//! Reads a fact in one pass. An untagged enum would copy every value first, once for each fact
//! around it, and report every mistake as "did not match any variant".

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Error, IntoDeserializer, MapAccess, SeqAccess, Visitor,
};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Fact, Missing};

impl<'de, T: DeserializeOwned> Deserialize<'de> for Fact<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FactVisitor(PhantomData))
    }
}

struct FactVisitor<T>(PhantomData<T>);

fn known<'de, T: DeserializeOwned, E: Error>(
    value: impl IntoDeserializer<'de, E>,
) -> Result<Fact<T>, E> {
    T::deserialize(value.into_deserializer()).map(Fact::Known)
}

impl<'de, T: DeserializeOwned> Visitor<'de> for FactVisitor<T> {
    type Value = Fact<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value, or an object that says why it is missing")
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Fact<T>, E> {
        known(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Fact<T>, E> {
        known(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Fact<T>, E> {
        known(value)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Fact<T>, E> {
        known(value)
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Fact<T>, E> {
        known(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Fact<T>, A::Error> {
        known(SeqAccessDeserializer::new(items))
    }

    /// The first key nearly always shows whether an object is the value itself or a `Missing`.
    fn visit_map<A: MapAccess<'de>>(self, mut rest: A) -> Result<Fact<T>, A::Error> {
        let Some(key) = rest.next_key::<String>()? else {
            return from_value(Value::Object(Default::default())).map_err(Error::custom);
        };
        let is_missing = key == "missing";
        // Two cases need the whole object first. If a tool has sorted the keys, `missing` is not
        // the first one. And only serde_json can read a key as a number.
        let needs_whole =
            matches!(&*key, "cause" | "code" | "reason") || key.parse::<u32>().is_ok();
        let object = MapAccessDeserializer::new(Rewound { first_key: Some(key), rest });
        if is_missing {
            Missing::deserialize(object).map(Fact::from)
        } else if needs_whole {
            from_value(Value::deserialize(object)?).map_err(Error::custom)
        } else {
            known(object)
        }
    }
}

fn from_value<T: DeserializeOwned>(value: Value) -> serde_json::Result<Fact<T>> {
    match value.get("missing") {
        Some(_) => Missing::deserialize(value).map(Fact::from),
        None => known(value),
    }
}

/// An object whose first key has already been read. It replays that key before the others.
struct Rewound<A> {
    first_key: Option<String>,
    rest: A,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Rewound<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        match self.first_key.take() {
            Some(key) => seed.deserialize(key.into_deserializer()).map(Some),
            None => self.rest.next_key_seed(seed),
        }
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.rest.next_value_seed(seed)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::snapshot::Cause;

    fn read(text: &str) -> serde_json::Result<Fact<BTreeMap<u32, bool>>> {
        serde_json::from_str(text)
    }

    #[test]
    fn the_order_of_keys_does_not_matter() {
        for text in [
            r#"{"missing": "unreadable", "cause": "timeout", "reason": "slow"}"#,
            r#"{"cause": "timeout", "missing": "unreadable", "reason": "slow"}"#,
            r#"{"reason": "slow", "missing": "unreadable", "cause": "timeout"}"#,
        ] {
            assert_eq!(read(text).unwrap(), Fact::unreadable(Cause::Timeout, "slow"));
        }
    }

    #[test]
    fn an_object_may_be_empty_or_have_numbers_for_keys() {
        assert_eq!(read("{}").unwrap(), Fact::Known([].into()));
        let both = Fact::Known([(0, true), (1, false)].into());
        assert_eq!(read(r#"{"0": true, "1": false}"#).unwrap(), both);
    }

    #[test]
    fn what_is_neither_a_value_nor_a_reason_is_refused() {
        for text in ["null", "3", r#"{"missing": "gone"}"#, r#"{"cause": "timeout"}"#] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
