//! A value, or the reason why there is none.

mod read;

use serde::{Deserialize, Serialize, Serializer};

/// Something that the probe may or may not have learnt. In JSON it is the bare value, or an
/// object whose `missing` says why there is none.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Fact<T> {
    Known(T),
    /// The machine has no such thing.
    Absent,
    /// It may be there, but reading it failed.
    Unreadable(Box<ReadError>),
    /// No attempt was made to read it.
    #[default]
    NotCollected,
}

/// Why reading a fact failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct ReadError {
    pub(crate) cause: Cause,
    /// The driver's result code, if a call gave one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) code: Option<u32>,
    /// A message for people, which names the file or the call.
    pub(crate) reason: String,
}

/// The kinds of error that lead to different conclusions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Cause {
    Error,
    Permission,
    Timeout,
    Interrupted,
    GpuLost,
    FabricNotReady,
}

/// Why a fact has no value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, tag = "missing", rename_all = "kebab-case")]
enum Missing {
    Absent,
    Unreadable(ReadError),
    NotCollected,
}

impl<T> Fact<T> {
    pub(crate) fn unreadable(cause: Cause, reason: impl Into<String>) -> Self {
        ReadError { cause, code: None, reason: reason.into() }.into()
    }

    /// For an input that may omit a value. An omitted value is "not collected" rather than absent,
    /// because the machine may still have it.
    pub(crate) fn if_stated(value: Option<T>) -> Self {
        value.map_or(Self::NotCollected, Self::Known)
    }

    /// Whether it is known, or known to be absent.
    pub(crate) fn is_settled(&self) -> bool {
        matches!(self, Self::Known(_) | Self::Absent)
    }

    pub(crate) fn is_not_collected(&self) -> bool {
        matches!(self, Self::NotCollected)
    }

    pub(crate) fn known(&self) -> Option<&T> {
        if let Self::Known(value) = self { Some(value) } else { None }
    }

    pub(crate) fn known_mut(&mut self) -> Option<&mut T> {
        if let Self::Known(value) = self { Some(value) } else { None }
    }

    pub(crate) fn get(&self) -> Option<T>
    where
        T: Copy,
    {
        self.known().copied()
    }

    pub(crate) fn error(&self) -> Option<&ReadError> {
        if let Self::Unreadable(error) = self { Some(error) } else { None }
    }

    pub(crate) fn failed_with(&self, cause: Cause) -> bool {
        self.error().is_some_and(|error| error.cause == cause)
    }

    pub(crate) fn as_ref(&self) -> Fact<&T> {
        match self {
            Self::Known(value) => Fact::Known(value),
            Self::Absent => Fact::Absent,
            Self::Unreadable(error) => Fact::Unreadable(error.clone()),
            Self::NotCollected => Fact::NotCollected,
        }
    }

    pub(crate) fn and_then<U>(self, next: impl FnOnce(T) -> Fact<U>) -> Fact<U> {
        match self {
            Self::Known(value) => next(value),
            Self::Absent => Fact::Absent,
            Self::Unreadable(error) => Fact::Unreadable(error),
            Self::NotCollected => Fact::NotCollected,
        }
    }

    pub(crate) fn map<U>(self, change: impl FnOnce(T) -> U) -> Fact<U> {
        self.and_then(|value| Fact::Known(change(value)))
    }

    /// Tries a fallback if the fact is absent.
    pub(crate) fn or_else(self, other: impl FnOnce() -> Self) -> Self {
        if matches!(self, Self::Absent) { other() } else { self }
    }
}

impl<T> Fact<Vec<T>> {
    /// The items that are known. Only [`Fact::is_settled`] tells whether those are all.
    pub(crate) fn items(&self) -> &[T] {
        self.known().map_or(&[], Vec::as_slice)
    }

    pub(crate) fn items_mut(&mut self) -> &mut [T] {
        self.known_mut().map_or(&mut [], Vec::as_mut_slice)
    }
}

impl<T> From<ReadError> for Fact<T> {
    fn from(error: ReadError) -> Self {
        Self::Unreadable(error.into())
    }
}

impl<T> From<Missing> for Fact<T> {
    fn from(missing: Missing) -> Self {
        match missing {
            Missing::Absent => Self::Absent,
            Missing::Unreadable(error) => error.into(),
            Missing::NotCollected => Self::NotCollected,
        }
    }
}

impl<T> From<Option<T>> for Fact<T> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, Self::Known)
    }
}

impl<T: Serialize> Serialize for Fact<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Known(value) => value.serialize(serializer),
            Self::Absent => Missing::Absent.serialize(serializer),
            Self::Unreadable(error) => Missing::Unreadable(*error.clone()).serialize(serializer),
            Self::NotCollected => Missing::NotCollected.serialize(serializer),
        }
    }
}

#[cfg(test)]
impl<T: schemars::JsonSchema> schemars::JsonSchema for Fact<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        format!("Fact of {}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let forms = [generator.subschema_for::<T>(), generator.subschema_for::<Missing>()];
        schemars::json_schema!({ "anyOf": forms })
    }
}
