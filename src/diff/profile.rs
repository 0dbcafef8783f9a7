//! Reduces a snapshot to the facts on which two machines, or two days, should agree.
//!
//! UUIDs, host names, idle link speeds and measured rates are left out, and so is whatever the
//! snapshot does not know.

use std::collections::{BTreeMap, BTreeSet};

use crate::check::{Report, Verdict};
use crate::snapshot::{BusId, Device, Fact, Snapshot};
use crate::topology::Topology;

/// What a fact is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Subject {
    Machine,
    Function(BusId),
    Pair(BusId, BusId),
}

/// A fact's name and subject.
pub(crate) type Key = (&'static str, Subject);

/// Facts under these names are a device's presence: a profile without one lacks the device.
pub(super) const PRESENCE: [&str; 2] = ["gpu", "nic"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Profile {
    pub(super) facts: BTreeMap<Key, String>,
    /// How people know each device, such as `GPU3`.
    pub(super) names: BTreeMap<BusId, String>,
    /// The GPUs, the NICs and the bridges above them.
    pub(super) functions: BTreeSet<BusId>,
}

impl Profile {
    pub(crate) fn new(snapshot: &Snapshot) -> Self {
        let topology = Topology::of_any(snapshot);
        let mut profile = Self::default();
        profile.set("driver", Subject::Machine, snapshot.driver_version());
        profile.set(
            "cpus",
            Subject::Machine,
            Some(&snapshot.host.cpus).filter(|cpus| !cpus.is_empty()),
        );
        for (id, gpu) in snapshot.gpu_functions() {
            profile.set("gpu", Subject::Function(id), Some("present"));
            profile.set("kernel-driver", Subject::Function(id), or_none(gpu.driver.clone()));
            profile.set("pci-id", Subject::Function(id), gpu.device.get());
        }
        let devices: Vec<(BusId, &Device)> = topology
            .gpus()
            .iter()
            .chain(topology.nics())
            .filter_map(|d| Some((d.bus_id?, d)))
            .collect();
        for (index, &(id, device)) in devices.iter().enumerate() {
            profile.add_device(&topology, id, device);
            // A NIC's labels towards other NICs add nothing but noise.
            for &(other_id, other) in devices[index + 1..].iter().filter(|_| device.is_gpu()) {
                profile.add_pair(
                    &topology,
                    Subject::Pair(id.min(other_id), id.max(other_id)),
                    device,
                    other,
                );
            }
        }
        if snapshot.live.known().is_some() {
            profile.add_verdicts(&Report::new(&topology));
        }
        profile
    }

    fn add_device(&mut self, topology: &Topology<'_>, id: BusId, device: &Device) {
        let (snapshot, subject) = (topology.snapshot, Subject::Function(id));
        let name = device.description.clone().filter(|_| !device.is_gpu());
        self.functions.extend(snapshot.chain(id).map(|(id, _)| id));
        self.names.entry(id).or_insert(name.unwrap_or(device.to_string()));
        self.set(PRESENCE[usize::from(!device.is_gpu())], subject, Some("present"));
        if let Some(function) = snapshot.pci.get(&id) {
            self.set(
                "rdma-name",
                subject,
                Some(function.rdma.join(", ")).filter(|n| !n.is_empty()),
            );
            self.set("iommu", subject, or_none(function.iommu.clone()));
            self.set("bar1", subject, function.bar1_mib.get().map(|mib| format!("{mib} MiB")));
            let node = snapshot.root_bus(id).and_then(|bus| snapshot.node_of(bus));
            self.set("numa-node", subject, or_none(node.into()));
        }
        for hop in topology.hops_above(device) {
            let at = Subject::Function(hop.function);
            self.set("link-width", at, hop.link().map(|link| format!("x{}", link.width)));
            let top =
                snapshot.pci[&hop.function].link.get().map(|end| hop.capable().unwrap_or(end.max));
            self.set("link-top-speed", at, top.map(|link| format!("Gen{}", link.generation)));
            self.set(
                "link-speed-under-load",
                at,
                hop.loaded().map(|link| format!("Gen{}", link.generation)),
            );
            if let Some(port) = hop.port {
                let word = snapshot.pci[&port].acs.clone().map(|acs| acs.control);
                self.set("acs", Subject::Function(port), or_none(word));
            }
        }
        if let Some(gpu) = topology.nvml(device) {
            let state = if gpu.is_lost() {
                Some("lost")
            } else {
                (!gpu.is_unresponsive()).then_some("answering")
            };
            self.set("state", subject, state);
            self.set("model", subject, gpu.name.known());
            self.set("nvlinks-up", subject, gpu.nvlinks_up());
            self.set("mig", subject, gpu.mig.get().map(|on| if on { "on" } else { "off" }));
            self.set(
                "fabric",
                subject,
                gpu.fabric.get().map(|f| if f.is_ready() { "ready" } else { "not ready" }),
            );
        }
    }

    fn add_pair(
        &mut self,
        topology: &Topology<'_>,
        subject: Subject,
        gpu: &Device,
        other: &Device,
    ) {
        self.set("pcie-label", subject, topology.pcie_label(gpu, other));
        if topology.knows_nvlink() && other.is_gpu() {
            let label = topology.label(gpu, other);
            self.set(
                "nvlink",
                subject,
                label.map(|l| if l.is_nvlink() { l.to_string() } else { "none".into() }),
            );
        }
    }

    fn add_verdicts(&mut self, report: &Report) {
        let tested =
            |verdict: Verdict| Some(verdict).filter(|&verdict| verdict != Verdict::Untested);
        for control in &report.controls {
            if let Some(id) = control.gpu.bus_id {
                self.set("control", Subject::Function(id), tested(control.verdict()));
            }
        }
        for pair in report.pairs() {
            if let Some((from, to)) = pair.from().bus_id.zip(pair.to().bus_id) {
                self.set("verdict", Subject::Pair(from, to), tested(pair.verdict()));
            }
        }
    }

    fn set(&mut self, name: &'static str, subject: Subject, value: Option<impl ToString>) {
        self.facts.extend(value.map(|value| ((name, subject), value.to_string())));
    }
}

/// That a thing is absent is knowledge too.
fn or_none<T: ToString>(fact: Fact<T>) -> Option<String> {
    match fact {
        Fact::Absent => Some("none".into()),
        fact => fact.known().map(T::to_string),
    }
}
