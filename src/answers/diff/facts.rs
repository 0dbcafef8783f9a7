//! The facts on which two machines should agree, and how two sets of them differ.

use std::collections::{BTreeMap, BTreeSet};

use crate::answers::check::Verdict;
use crate::snapshot::{Counter, FunctionId, Label};
use derive_more::Display;

/// The kind of a fact. Differences are listed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub(crate) enum Topic {
    Gpu,
    Nic,
    State,
    Control,
    Verdict,
    Driver,
    KernelDriver,
    Cpus,
    PciId,
    Model,
    Card,
    Memory,
    Fabric,
    NvlinkDomain,
    NvlinksUp,
    Nvlink,
    LinkWidth,
    LinkTopSpeed,
    LinkSpeedUnderLoad,
    NicPort,
    NicRate,
    Bandwidth,
    NcclBandwidth,
    LinkErrors,
    Acs,
    Iommu,
    Bar1,
    Mig,
    NumaNode,
    PcieLabel,
    RdmaName,
}

/// A function, under the name by which it is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Slot {
    /// Its own id, or the id of its counterpart in the machine that it is compared with.
    At(FunctionId),
    /// It has no counterpart, and its own id may belong to a different device in the other machine.
    Extra(u32),
}

/// What a fact is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Subject {
    Machine,
    Function(Slot),
    /// The lower slot comes first.
    Pair(Slot, Slot),
    /// The accessing GPU, then the owner.
    Access(Slot, Slot),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub(crate) enum Value {
    Word(&'static str),
    Text(String),
    #[display("x{_0}")]
    Width(u8),
    #[display("Gen{_0}")]
    Generation(u8),
    Label(Label),
    Verdict(Verdict),
    /// In MB/s.
    #[display("{:.1} GB/s", *_0 as f64 / 1e3)]
    Rate(u64),
    #[display("{_0} {_1}")]
    Count(u64, Counter),
}

pub(super) type Key = (Topic, Subject);
/// A fact, as it is before and after.
pub(super) type Difference<'a> = (Key, &'a Value, &'a Value);

/// Equal machines have equal facts, once their slots are named alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Facts {
    pub(super) values: BTreeMap<Key, Value>,
    /// The GPUs, the NICs and the bridges above them.
    pub(super) functions: BTreeSet<Slot>,
    /// Whether a NIC that it lacks is missing, rather than unknown.
    pub(super) knows_nics: bool,
    /// The functions that may or may not be GPUs.
    pub(super) unidentified: BTreeSet<FunctionId>,
}

impl Facts {
    /// The facts that both know and on which they differ, and the devices that only one has.
    pub(super) fn differences<'a>(&'a self, after: &'a Self) -> Vec<Difference<'a>> {
        let keys = itertools::merge_join_by(self.values.keys(), after.values.keys(), Ord::cmp);
        let keys = keys.map(|key| *key.into_left());
        let known = keys.filter_map(|key| Some((key, self.value(key)?, after.value(key)?)));
        known.filter(|(_, old, new)| old != new).collect()
    }

    /// Whether the machine has the devices that a fact is about, but could not read the fact. RDMA
    /// names do not count, because they are dropped on purpose where addresses differ.
    pub(super) fn lacks(&self, key: &Key) -> bool {
        let (topic, subject) = key;
        !topic.is_presence()
            && *topic != Topic::RdmaName
            && !self.values.contains_key(key)
            && subject.slots().all(|slot| self.functions.contains(&slot))
    }

    /// What another machine could read and this one could not.
    pub(super) fn unread(&self, other: &Self) -> BTreeSet<Topic> {
        other.values.keys().filter(|key| self.lacks(key)).map(|&(topic, _)| topic).collect()
    }

    fn value(&self, key: Key) -> Option<&Value> {
        static MISSING: Value = Value::Word("missing");
        let would_be_known = match key {
            (Topic::Gpu, Subject::Function(Slot::At(id))) => !self.unidentified.contains(&id),
            (Topic::Gpu, _) => true,
            (Topic::Nic, _) => self.knows_nics,
            _ => false,
        };
        self.values.get(&key).or(would_be_known.then_some(&MISSING))
    }
}

impl Topic {
    pub(super) fn needs_the_live_test(self) -> bool {
        matches!(self, Self::Control | Self::Verdict | Self::LinkSpeedUnderLoad | Self::Bandwidth)
    }

    pub(super) fn needs_the_driver(self) -> bool {
        use Topic::{Driver, Fabric, Memory, Mig, Model, Nvlink, NvlinksUp, State};
        matches!(self, State | Driver | Model | Memory | Fabric | NvlinksUp | Nvlink | Mig)
    }

    /// Whether a machine without such a fact lacks the device.
    pub(super) fn is_presence(self) -> bool {
        matches!(self, Self::Gpu | Self::Nic)
    }
}

impl Subject {
    pub(super) fn of(id: FunctionId) -> Self {
        Self::Function(Slot::At(id))
    }

    pub(super) fn pair(a: Slot, b: Slot) -> Self {
        Self::Pair(a.min(b), a.max(b))
    }

    pub(super) fn slots(self) -> impl Iterator<Item = Slot> {
        let slots = match self {
            Self::Machine => [None, None],
            Self::Function(slot) => [Some(slot), None],
            Self::Pair(a, b) | Self::Access(a, b) => [Some(a), Some(b)],
        };
        slots.into_iter().flatten()
    }

    pub(super) fn renamed(self, rename: impl Fn(Slot) -> Slot) -> Self {
        match self {
            Self::Machine => self,
            Self::Function(slot) => Self::Function(rename(slot)),
            Self::Pair(a, b) => Self::pair(rename(a), rename(b)),
            Self::Access(a, b) => Self::Access(rename(a), rename(b)),
        }
    }
}
