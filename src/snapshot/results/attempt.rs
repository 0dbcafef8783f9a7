//! One transfer, and what arrived.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Failure;

/// How data is moved, as seen from the accessing GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Way {
    KernelRead,
    KernelWrite,
    CopyRead,
    CopyWrite,
}

/// One read or write, tried once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Attempt {
    #[serde(rename = "outcome")]
    pub(crate) delivery: Delivery,
    /// The bandwidth. It is present only if the transfer was timed and the data was not wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) gb_per_s: Option<f64>,
}

/// Whether the data arrived.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) enum Delivery {
    Ok,
    /// Another program timed it, and did not look at the data.
    Unchecked,
    Wrong(Damage),
    Failed(Failure),
}

/// How the destination differed from the pattern.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Damage {
    pub(crate) shape: Shape,
    /// The number of wrong 32-bit words.
    pub(crate) wrong_words: u64,
    /// How many words were checked, if that differs from the size in `buffer_bytes`. It is 0 if the
    /// number is unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) of_words: Option<u64>,
    /// The offset of the first wrong word, in bytes.
    pub(crate) first_offset: u64,
    /// The word that was expected at that offset.
    pub(crate) expected: u32,
    /// The word that was found at that offset.
    pub(crate) found: u32,
    /// Whether the writing GPU could read its own data back, although the data never reached the
    /// GPU that owns the memory.
    pub(crate) mirrored: bool,
}

/// What all the wrong words have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Shape {
    AllOnes,
    Zeros,
    Untouched,
    Garbage,
}

impl Way {
    pub(crate) const ALL: [Self; 4] =
        [Self::KernelRead, Self::KernelWrite, Self::CopyRead, Self::CopyWrite];

    pub(crate) fn is_read(self) -> bool {
        matches!(self, Self::KernelRead | Self::CopyRead)
    }

    pub(crate) fn by_kernel(self) -> bool {
        matches!(self, Self::KernelRead | Self::KernelWrite)
    }
}

impl Damage {
    /// The `of_words` of a program that shows only its first few wrong words.
    pub(crate) const SAMPLE: u64 = 0;
}

impl Attempt {
    pub(crate) fn passed(&self) -> bool {
        self.delivery == Delivery::Ok
    }
}

impl From<Delivery> for Attempt {
    fn from(delivery: Delivery) -> Self {
        Self { delivery, gb_per_s: None }
    }
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let engine = if self.by_kernel() { "kernel" } else { "copy" };
        write!(f, "{engine} {}", if self.is_read() { "read" } else { "write" })
    }
}
