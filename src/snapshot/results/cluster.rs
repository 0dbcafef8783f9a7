//! One node's part in a test of a cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Rank;

/// One node's part in a cluster test. Its test rounds are in the snapshot's `runs`. Which node is
/// at fault is decided later, from the snapshots of all nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Cluster {
    /// A random name that the nodes of one run share.
    pub(crate) run: String,
    /// The node's rank, as the launcher gave it.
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
    pub(crate) was_started_twice: bool,
    /// The nodes that the others gave up waiting for. Only the first few nodes list them.
    pub(crate) missing: BTreeMap<u32, Absence>,
    /// Why the node did not join the test, or left it early.
    pub(crate) stayed_out: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Absence {
    /// Whether the node had joined the test before it died or hung.
    #[serde(rename = "came")]
    pub(crate) joined: bool,
    pub(crate) host: Option<String>,
}

impl Cluster {
    pub(crate) const MOST_NODES: u32 = 16_384;
}
