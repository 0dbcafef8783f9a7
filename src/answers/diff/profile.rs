//! Reduces a snapshot to the facts that should be the same on two machines, or on one machine at
//! two times.
//!
//! UUIDs, host names and idle link speeds are left out, and so is whatever the snapshot does not
//! know.

use std::collections::BTreeMap;
use std::mem;

use itertools::Itertools;

use super::facts::{Facts, Key, Slot, Subject, Topic, Value};
use super::figures::Figures;
use super::layout::{self, Layout};
use super::{Obstacle, matching};
use crate::answers::check::{Report, Verdict};
use crate::answers::fleet::Membership;
use crate::snapshot::{Fact, FunctionId, Gpu, Label, Port};
use crate::topology::{Device, Hop, Topology};

pub(crate) struct Profile {
    pub(super) facts: Facts,
    pub(super) figures: Figures,
    pub(super) names: Names,
    pub(super) layout: Layout,
    /// The NVLink domain. It is not among the facts, because a fleet may have many racks.
    pub(super) membership: Option<Membership>,
    /// What went wrong in reading the machine, if anything, with the details.
    pub(super) reason: Option<(Obstacle, String)>,
}

pub(super) type Names = BTreeMap<Slot, Name>;

/// What a function is called in its own machine.
#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub(crate) id: FunctionId,
    /// Such as `GPU3` or `mlx5_0`. A bridge has none, nor has a GPU that NVML does not list.
    pub(crate) alias: Option<String>,
}

impl Profile {
    pub(crate) fn new(topology: &Topology<'_>) -> Self {
        let devices = layout::devices(topology);
        let layout = Layout::new(topology, &devices);
        let mut notes = Notes::default();
        notes.set(Topic::Driver, Subject::Machine, topology.driver_version().map(text));
        notes.set(Topic::Cpus, Subject::Machine, topology.snapshot.host.cpus.known().map(text));
        devices.iter().for_each(|device| notes.add_device(topology, device));
        notes.add_connections(&layout);
        let figures = Figures::new(topology);
        if topology.snapshot.live.known().is_some() {
            let report = Report::new(topology);
            notes.add_verdicts(&report);
            let measured = figures.has_rates().then_some(Value::Word("measured"));
            notes.set(Topic::Bandwidth, Subject::Machine, measured);
        }

        let names = names(topology, &layout);
        let unidentified = topology.functions().filter(|(_, function)| function.is_unidentified());
        let facts = Facts {
            values: notes.0.into_iter().collect(),
            functions: names.keys().copied().collect(),
            knows_nics: topology.snapshot.nics.is_settled(),
            unidentified: unidentified.map(|(id, _)| id).collect(),
        };
        Self {
            facts,
            figures,
            names,
            layout,
            membership: Membership::of(topology),
            reason: Obstacle::while_reading(topology),
        }
    }

    /// Gives each function the slot of its counterpart in another machine.
    pub(super) fn align_with(&mut self, other: &Layout) {
        let Some(counterparts) = matching::counterparts(&self.layout, other) else { return };
        let mut slots = BTreeMap::new();
        let mut extras = 0;
        for (&own, name) in &self.names {
            let slot = counterparts.get(&name.id).copied().map(Slot::At).unwrap_or_else(|| {
                extras += 1;
                Slot::Extra(extras)
            });
            slots.insert(own, slot);
        }
        // A GPU that is not in the PCIe tree can have results but no slot, so it keeps its own id.
        let rename = |own: Slot| slots.get(&own).copied().unwrap_or(own);
        let mut values = mem::take(&mut self.facts.values);
        // The kernel numbers NICs by address, so the name of a NIC at another address is not
        // compared.
        values.retain(|&(topic, own), _| topic != Topic::RdmaName || own.renamed(rename) == own);
        let values = values.into_iter();
        let values = values.map(|((topic, own), value)| ((topic, own.renamed(rename)), value));
        self.facts.values = values.collect();
        self.facts.functions = slots.values().copied().collect();
        self.figures.rename(rename);
        let names = mem::take(&mut self.names).into_iter();
        self.names = names.map(|(own, name)| (rename(own), name)).collect();
    }
}

fn names(topology: &Topology<'_>, layout: &Layout) -> Names {
    let ids = layout.places.iter().flat_map(|place| place.chain.iter().chain([&place.id]));
    let mut names: Names = ids.map(|&id| (Slot::At(id), Name { id, alias: None })).collect();
    for device in topology.gpus().iter().chain(topology.nics()) {
        if let Some(name) = names.get_mut(&Slot::At(device.id)) {
            name.alias.get_or_insert(device.title());
        }
    }
    names
}

/// The facts as they are gathered.
#[derive(Default)]
struct Notes(Vec<(Key, Value)>);

impl Notes {
    fn set(&mut self, topic: Topic, subject: Subject, value: Option<Value>) {
        self.0.extend(value.map(|value| ((topic, subject), value)));
    }

    fn add_device(&mut self, topology: &Topology<'_>, device: &Device) {
        let at = Subject::of(device.id);
        let presence = if device.is_gpu() { Topic::Gpu } else { Topic::Nic };
        self.set(presence, at, Some(Value::Word("present")));
        let id = device.id;
        if topology.is_placed(device) {
            if device.is_gpu() {
                self.set(Topic::KernelDriver, at, or_none(topology.pci(id).driver.as_ref()));
                self.set(Topic::PciId, at, topology.pci(id).device.get().map(text));
            }
            let nics = topology.nics().filter(|nic| nic.id == device.id);
            let rdma_names: Option<Vec<&str>> = nics.map(Device::description).collect();
            let rdma_names = rdma_names.filter(|names| !names.is_empty());
            self.set(Topic::RdmaName, at, rdma_names.map(|names| Value::Text(names.join(", "))));
            self.set(Topic::Iommu, at, or_none(topology.pci(id).iommu.as_ref()));
            let bar1 = topology.pci(id).bar1_mib.get();
            self.set(Topic::Bar1, at, bar1.map(|mib| Value::Text(format!("{mib} MiB"))));
            self.set(Topic::NumaNode, at, or_none(topology.numa_node_of(device)));
        }
        topology.hops_above(device.id).into_iter().for_each(|hop| self.add_hop(hop));
        if let Some(Port { active, gigabits }) = topology.port(device).get() {
            self.set(Topic::NicPort, at, Some(Value::Word(if active { "up" } else { "down" })));
            // A port that is down reports a rate that means nothing.
            let rate = if active { gigabits } else { None };
            self.set(Topic::NicRate, at, rate.map(|rate| Value::Text(format!("{rate} Gb/s"))));
        }
        if let Some(gpu) = topology.gpu(device) {
            self.add_gpu(at, gpu);
        }
    }

    fn add_hop(&mut self, hop: Hop<'_>) {
        let at = Subject::of(hop.function);
        let link = hop.lower_end().and(hop.link());
        self.set(Topic::LinkWidth, at, link.map(|link| Value::Width(link.width)));
        let top = if hop.port.is_some() { hop.capable() } else { hop.lower_end().map(|e| e.max) };
        for (topic, link) in
            [(Topic::LinkTopSpeed, top), (Topic::LinkSpeedUnderLoad, hop.when_active())]
        {
            self.set(topic, at, link.map(|link| Value::Generation(link.generation)));
        }
        if let Some(port) = hop.port {
            self.set(Topic::Acs, Subject::of(port), or_none(hop.acs().as_ref().map(|a| a.control)));
        }
    }

    fn add_gpu(&mut self, at: Subject, gpu: &Gpu) {
        let state = if gpu.is_lost() {
            Some("lost")
        } else {
            (!gpu.is_unresponsive() && gpu.name.known().is_some()).then_some("answering")
        };
        let mig = gpu.mig.get().map(|on| if on { "on" } else { "off" });
        let fabric = gpu.fabric.get().map(|f| if f.is_ready() { "ready" } else { "not ready" });
        self.set(Topic::State, at, state.map(Value::Word));
        self.set(Topic::Model, at, gpu.name.known().map(text));
        self.set(
            Topic::Memory,
            at,
            gpu.memory_mib.get().map(|mib| Value::Text(format!("{mib} MiB"))),
        );
        self.set(Topic::NvlinksUp, at, gpu.nvlinks_up().map(text));
        self.set(Topic::Mig, at, mig.map(Value::Word));
        self.set(Topic::Fabric, at, fabric.map(Value::Word));
    }

    fn add_connections(&mut self, layout: &Layout) {
        let nvlink = |links: u32| match links {
            0 => Value::Word("none"),
            _ => Value::Label(Label::NvLink(links)),
        };
        let slots = layout.places.iter().map(|place| Slot::At(place.id)).enumerate();
        for [(a, first), (b, second)] in slots.array_combinations() {
            let (connection, pair) = (layout.connection(a, b), Subject::pair(first, second));
            self.set(Topic::PcieLabel, pair, connection.pcie.map(Value::Label));
            self.set(Topic::Nvlink, pair, connection.nvlinks.map(nvlink));
        }
    }

    fn add_verdicts(&mut self, report: &Report) {
        let tested = |verdict| (verdict != Verdict::Untested).then_some(Value::Verdict(verdict));
        for control in &report.self_tests {
            self.set(Topic::Control, Subject::of(control.gpu.id), tested(control.verdict()));
        }
        for pair in report.pairs() {
            let (from, to) = pair.ids();
            let access = Subject::Access(Slot::At(from), Slot::At(to));
            self.set(Topic::Verdict, access, tested(pair.verdict()));
        }
    }
}

fn text(value: impl ToString) -> Value {
    Value::Text(value.to_string())
}

/// A fact that is known to be absent gets the value `none`, so that it is compared too.
fn or_none(fact: Fact<impl ToString>) -> Option<Value> {
    match fact {
        Fact::Known(value) => Some(text(value)),
        Fact::Absent => Some(Value::Word("none")),
        _ => None,
    }
}
