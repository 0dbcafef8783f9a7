//! What the driver says of a GPU, whether through NVML or in another tool's output.

use std::collections::BTreeMap;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{Cause, Fabric, Fact, FunctionId, Health, IdSet, Indicator, ReadError};

/// The driver's view of the machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Nvml {
    pub(crate) driver: Fact<String>,
    pub(crate) confidential_computing: Fact<bool>,
}

/// One GPU. If it has fallen off the bus, even its address may be unknown.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Gpu {
    pub(crate) function: Fact<FunctionId>,
    /// Its index in NVML and `nvidia-smi`.
    pub(crate) number: Fact<u32>,
    /// Why nothing more could be read: the GPU is lost, or a driver call never returned.
    pub(crate) error: Option<ReadError>,
    pub(crate) name: Fact<String>,
    pub(crate) uuid: Fact<String>,
    pub(crate) serial: Fact<String>,
    /// The NUMA node that is the GPU's own memory, not the one that it is near.
    pub(crate) numa_node: Fact<u32>,
    /// The id of its board, if it shares that with another GPU.
    pub(crate) board: Fact<u32>,
    pub(crate) fabric: Fact<Fabric>,
    pub(crate) nvlinks: Fact<Vec<Bundle>>,
    /// The rate of one NVLink in one direction.
    pub(crate) nvlink_mb_per_s: Fact<u32>,
    /// How many of its NVLinks the driver says lead to a switch.
    #[serde(default)]
    pub(crate) switch_links: Fact<u32>,
    /// Its NVLink-C2C links to the CPU.
    #[serde(default)]
    pub(crate) c2c_links: Fact<u32>,
    pub(crate) mig: Fact<bool>,
    /// How many compute processes use it.
    pub(crate) processes: Fact<u32>,
    /// The compute processes that count as jobs, each as its name and PID. Desktop processes and an
    /// MPS server without clients do not count.
    pub(crate) jobs: Option<Vec<String>>,
    #[serde(default)]
    pub(crate) memory_mib: Fact<u64>,
    pub(crate) memory_used_mib: Fact<u64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) health: Health,
    /// For each capability that was asked about, the status towards each other GPU.
    pub(crate) p2p: BTreeMap<Capability, Fact<BTreeMap<FunctionId, P2pStatus>>>,
}

/// The NVLinks of one GPU that have the same state and the same far end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Bundle {
    /// The numbers of the links.
    pub(crate) links: IdSet,
    pub(crate) state: LinkState,
    pub(crate) remote: Remote,
    /// The far end's address. A VM or an external switch may have none.
    pub(crate) address: Option<FunctionId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(crate) enum LinkState {
    Up,
    /// Saving power. It wakes when there is traffic.
    Asleep,
    Down,
}

/// What NVML says is at the far end of an NVLink.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Remote {
    Gpu,
    Switch,
    Cpu,
    Unknown,
    /// The input gave the link's state, but nothing about its far end.
    #[serde(rename = "untold")]
    NotStated,
}

/// A kind of peer access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Capability {
    Read,
    Write,
    Nvlink,
    Atomics,
    Pcie,
}

/// NVML's answer about a capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub(crate) enum P2pStatus {
    Ok,
    #[display("chipset not supported")]
    ChipsetNotSupported,
    #[display("GPU not supported")]
    GpuNotSupported,
    #[display("topology not supported")]
    TopologyNotSupported,
    #[display("disabled by a driver option")]
    DisabledByRegkey,
    #[display("not supported")]
    NotSupported,
    Unknown,
}

impl Gpu {
    /// Everything that could not be read.
    pub(crate) fn errors(&self) -> impl Iterator<Item = &ReadError> {
        let facts = [
            self.function.error(),
            self.error.as_ref(),
            self.name.error(),
            self.uuid.error(),
            self.serial.error(),
            self.numa_node.error(),
            self.board.error(),
            self.fabric.error(),
            self.nvlinks.error(),
            self.nvlink_mb_per_s.error(),
            self.mig.error(),
            self.processes.error(),
            self.memory_used_mib.error(),
        ];
        facts.into_iter().flatten().chain(self.p2p.values().filter_map(Fact::error))
    }

    /// Whether the driver reports the GPU as lost, or cannot attach to it for a reason other than
    /// permissions.
    pub(crate) fn is_lost(&self) -> bool {
        self.function.failed_with(Cause::Error)
            || self.errors().any(|error| error.cause == Cause::GpuLost)
    }

    /// Whether it is lost, or a call about it never returned.
    pub(crate) fn is_unresponsive(&self) -> bool {
        self.is_lost()
            || self.errors().any(|error| matches!(error.cause, Cause::Timeout | Cause::Interrupted))
    }

    /// One reading of its health, if that is known.
    pub(crate) fn reading(&self, indicator: Indicator) -> Option<u64> {
        self.health.get(&indicator)?.get()
    }

    pub(crate) fn is_in_mig(&self) -> bool {
        self.mig.get() == Some(true)
    }

    /// The bundles that carry traffic.
    pub(crate) fn active_nvlinks(&self) -> impl Iterator<Item = &Bundle> {
        self.nvlinks.items().iter().filter(|bundle| bundle.state != LinkState::Down)
    }

    /// How many NVLinks carry traffic, if NVML could say.
    pub(crate) fn nvlinks_up(&self) -> Option<u32> {
        self.nvlinks.is_settled().then(|| self.active_nvlinks().map(Bundle::count).sum())
    }

    pub(crate) fn p2p_status(&self, capability: Capability, peer: FunctionId) -> Fact<P2pStatus> {
        let Some(row) = self.p2p.get(&capability) else { return Fact::NotCollected };
        row.as_ref().and_then(|row| row.get(&peer).map_or(Fact::NotCollected, |&s| Fact::Known(s)))
    }
}

impl Bundle {
    /// More NVLinks than any GPU has: NVML's header allows for 36.
    pub(crate) const MAX_LINKS: u32 = 256;

    /// Adds a link to the bundle with the same state and far end, or starts a new bundle.
    pub(crate) fn add_link(
        bundles: &mut Vec<Self>,
        number: u32,
        state: LinkState,
        (remote, address): (Remote, Option<FunctionId>),
    ) {
        let links = IdSet::from_iter([number]);
        let is_alike = |other: &&mut Self| {
            (other.state, other.remote, other.address) == (state, remote, address)
        };
        match bundles.iter_mut().find(is_alike) {
            Some(bundle) => bundle.links = bundle.links.union(&links),
            None => bundles.push(Self { links, state, remote, address }),
        }
    }

    pub(crate) fn count(&self) -> u32 {
        self.links.iter().count() as u32
    }
}

impl Capability {
    pub(crate) const ALL: [Self; 5] =
        [Self::Read, Self::Write, Self::Nvlink, Self::Atomics, Self::Pcie];
}

impl P2pStatus {
    /// Each status as `nvidia-smi topo -p2p` writes it in a cell, and in its legend.
    pub(crate) const CODES: [(Self, &'static str, &'static str); 7] = [
        (Self::Ok, "OK", "Status Ok"),
        (Self::ChipsetNotSupported, "CNS", "Chipset not supported"),
        (Self::GpuNotSupported, "GNS", "GPU not supported"),
        (Self::TopologyNotSupported, "TNS", "Topology not supported"),
        (Self::NotSupported, "NS", "Not supported"),
        (Self::DisabledByRegkey, "DR", "Disabled by regkey"),
        (Self::Unknown, "U", "Unknown"),
    ];

    pub(crate) fn of_code(code: &str) -> Option<Self> {
        Self::CODES.into_iter().find(|known| known.1 == code).map(|known| known.0)
    }

    pub(crate) fn is_refusal(self) -> bool {
        !matches!(self, Self::Ok | Self::Unknown)
    }
}
