//! One node's part in a test of a cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Rank;

/// One node's place in the test. Its rounds are among the snapshot's runs. Who is at fault is decided later, from the files of all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Cluster {
    /// A random name that the nodes of one run share.
    pub(crate) run: String,
    /// Its rank, as the launcher gave it.
    pub(crate) node: u32,
    /// How many nodes were launched.
    pub(crate) size: u32,
    /// Its name, as the scheduler knows it.
    #[serde(default)]
    pub(crate) name: Option<String>,
    /// How NCCL is set up on it: the release, the variables that must agree, and the interfaces.
    #[serde(default)]
    pub(crate) setup: Rank,
    /// How many CPUs the launcher gave it.
    #[serde(default)]
    pub(crate) cpus: Option<u32>,
    /// Whether a second process claimed its rank.
    #[serde(default)]
    pub(crate) has_twin: bool,
    /// The nodes that the others gave up waiting for. Only the first few nodes list them.
    pub(crate) missing: BTreeMap<u32, Absence>,
    /// Why it took no part, or no further part.
    pub(crate) stayed_out: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Absence {
    /// Whether it had come, before it died or hung.
    pub(crate) came: bool,
    pub(crate) host: Option<String>,
}

impl Cluster {
    pub(crate) const MOST_NODES: u32 = 16_384;
}
