//! Everything observed about one machine, as plain versioned data.
//!
//! Every answer is a pure function of a snapshot, so a saved one gives the same answer as the live
//! machine. Adding a field or a variant to any type here makes a new format version: see `file`.
//! Records refuse unknown fields, so that nothing in a file is silently dropped, and the tests
//! derive `data/snapshot.schema.json` from them.

/// Stores a type in JSON as its `Display` text.
macro_rules! stored_as_text {
    ($type:ty, $pattern:literal) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                serde_with::As::<serde_with::DisplayFromStr>::deserialize(deserializer)
            }
        }

        #[cfg(test)]
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "pattern": $pattern })
            }
        }
    };
}

mod anonymous;
pub(crate) mod build;
mod consistency;
mod counters;
mod cuda;
mod examples;
mod fabric;
mod fact;
mod file;

mod gpu;
mod health;
mod host;
mod id;
mod id_set;
mod label;
pub(crate) mod logs;
mod matrix;
mod members;

mod nccl;
mod origin;
mod pci;
mod results;
#[cfg(all(test, feature = "cli"))]
mod tests;
pub(crate) mod topology_file;
mod upgrade;

use std::collections::BTreeMap;

pub(crate) use consistency::MAX_DEVICES;
pub(crate) use counters::{Count, Counter};
pub(crate) use cuda::{Claim, Cuda, CudaGpu};
pub(crate) use fabric::HealthField;
pub(crate) use fabric::{ClusterId, Fabric, FabricState, HealthSummary};
pub(crate) use fact::{Cause, Fact, ReadError};
pub(crate) use gpu::{Bundle, Capability, Gpu, LinkState, Nvml, P2pStatus, Remote};
pub(crate) use health::{Health, Indicator};
pub(crate) use host::{Architecture, Cpu, Host, NumaNode, UNNUMBERED_NODES};
pub use id::{BusId, ParseBusIdError};
pub(crate) use id::{FunctionId, HostId, Parent};
pub(crate) use id_set::IdSet;
pub use label::Label;
pub(crate) use label::Labels;
pub(crate) use logs::{Event, Kind, Line, Logged, Message, XidAction};
pub(crate) use matrix::{Matrix, Paste, Row};
pub(crate) use members::{Disk, Nic, Port};

pub(crate) use nccl::{Assignment, Nccl, TopologyFile, Variable};
pub(crate) use origin::{Origin, Source};
pub(crate) use pci::{Acs, BROADCOM, Function, Hex, HostBridge, Link, LinkEnd, MAX_DEPTH, NVIDIA};
pub(crate) use results::{
    Absence, Attempt, Carrier, Cluster, Damage, Delivery, Ending, FailedStep, Failure, Interface,
    Live, Mechanism, Memory, Multicast, NcclConnection, NcclLibrary, NcclSetting, NcclStep,
    Program, Rank, Record, Run, RunKind, Shape, Skip, SkipReason, SoakTime, Step, Timing, Trial,
    Way,
};
use serde::{Deserialize, Serialize};
pub(crate) use {consistency::MAX_NODES, id::RootBus, origin::MatrixRow};

/// Everything observed about one machine.
///
/// A [`Probe`](crate::Probe) takes one, and a [`Topology`](crate::Topology) interprets it. Every
/// later release can read a saved snapshot.
///
/// ```
/// use gpu_topo::Snapshot;
///
/// let snapshot = Snapshot::example("cube-mesh")?;
/// assert_eq!(Snapshot::from_json(&snapshot.to_json())?, snapshot);
/// # Ok::<(), gpu_topo::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Snapshot {
    /// Always `topo-snapshot`.
    pub(crate) format: String,
    /// The version of the format.
    pub(crate) version: u32,
    /// Whether the machine is a model. A probe never sets this; the modelled examples do.
    pub(crate) modelled: bool,
    pub(crate) origin: Origin,
    pub(crate) host: Host,
    /// The NUMA nodes by id. Absent on a kernel without NUMA.
    pub(crate) numa: Fact<BTreeMap<u32, NumaNode>>,
    pub(crate) host_bridges: BTreeMap<HostId, HostBridge>,
    pub(crate) pci: BTreeMap<FunctionId, Function>,
    /// The GPUs that the driver lists. If there is no such list, the GPUs are taken from `pci`.
    pub(crate) gpus: Fact<Vec<Gpu>>,
    /// The RDMA devices.
    pub(crate) nics: Fact<Vec<Nic>>,
    /// The NVMe namespaces.
    pub(crate) disks: Fact<Vec<Disk>>,
    /// Whether NVML started. What it said of each GPU is in `gpus`.
    pub(crate) nvml: Fact<Nvml>,
    /// The GPUs that a check was limited to; null for all of them.
    pub(crate) selected: Option<Vec<FunctionId>>,
    pub(crate) cuda: Fact<Cuda>,
    pub(crate) live: Fact<Live>,
    pub(crate) results: Vec<Record>,
    /// The runs of NCCL, in the order in which they happened.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) runs: Vec<Run>,
    /// This node's part in a test with `--cluster`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cluster: Option<Cluster>,
    pub(crate) nccl: Nccl,
    /// The links' error counters. A live test reads them again when it ends.
    pub(crate) counters: Fact<Vec<Count>>,
    /// What the kernel logged about the GPUs, the NICs and the bridges above them, oldest first.
    pub(crate) kernel_log: Fact<Vec<Logged>>,

    /// The matrix of `nvidia-smi topo`, if a text had one.
    pub(crate) paste: Fact<Paste>,
    /// What could not be read.
    pub(crate) warnings: Vec<String>,
}

impl Snapshot {
    /// A machine of which nothing is known yet.
    pub(crate) fn blank(origin: Origin) -> Self {
        Self {
            format: file::FORMAT.into(),
            version: file::VERSION,
            modelled: false,
            origin,
            host: Host::default(),
            numa: Fact::NotCollected,
            host_bridges: BTreeMap::new(),
            pci: BTreeMap::new(),
            gpus: Fact::NotCollected,
            nics: Fact::NotCollected,
            disks: Fact::NotCollected,
            nvml: Fact::NotCollected,
            selected: None,
            cuda: Fact::NotCollected,
            live: Fact::NotCollected,
            results: Vec::new(),
            cluster: None,
            nccl: Nccl::default(),
            counters: Fact::NotCollected,
            kernel_log: Fact::NotCollected,
            runs: Vec::new(),
            paste: Fact::NotCollected,
            warnings: Vec::new(),
        }
    }

    /// Drops everything that a live test added: its results, the counter values read after it, and
    /// the link states read under load.
    pub(crate) fn forget_live_test(&mut self) {
        self.live = Fact::NotCollected;
        self.counters.items_mut().iter_mut().for_each(|count| count.after = None);
        self.results.clear();
        self.runs.retain(|run| run.kind == RunKind::Log);
        self.cluster = None;
        for end in self.pci.values_mut().filter_map(|function| function.link.known_mut()) {
            end.loaded = None;
        }
    }

    /// What the probe could not read, each naming the file or call.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.warnings.iter().map(String::as_str)
    }
}
