//! Adds the facts of one source to those of others.

use std::fmt::Display;

use itertools::Itertools;
use serde::Serialize;

use super::{far_ends, source};
use crate::import::log;
use crate::snapshot::{Cause, Fact, Function, FunctionId, Gpu, Host, Nic, Snapshot};
use crate::topology::Topology;

/// Notes where a source contradicts those before it.
struct Merger {
    source: &'static str,
    contradictions: Vec<String>,
}

pub(super) fn add(machine: &mut Snapshot, mut part: Snapshot) {
    let mut merger = Merger { source: source(&part).in_words(), contradictions: Vec::new() };
    if part.gpus.known().is_some() || machine.gpus.known().is_some() {
        let (mut ours, theirs) = (listed_gpus(machine), listed_gpus(&part));
        for gpu in theirs {
            match ours.iter_mut().find(|own| own.function == gpu.function) {
                Some(own) => merger.gpu(own, gpu),
                None => ours.push(gpu),
            }
        }
        machine.gpus = Fact::Known(in_order(ours));
    }
    merger.host(&mut machine.host, part.host);
    for (id, function) in part.pci {
        merger.function(id, machine.pci.entry(id).or_default(), function);
    }
    for (id, bridge) in part.host_bridges {
        machine.host_bridges.entry(id).or_insert(bridge);
    }
    add_nics(&mut machine.nics, part.nics);
    match (&mut machine.kernel_log, part.kernel_log) {
        (Fact::Known(ours), Fact::Known(theirs)) => log::extend(ours, theirs),
        (ours, theirs) => fill(ours, theirs),
    }
    fill(&mut machine.numa, part.numa);
    fill(&mut machine.disks, part.disks);
    fill(&mut machine.nvml, part.nvml);
    machine.origin.inferred = machine.origin.inferred.take().or(part.origin.inferred.take());

    if let Some(first) = merger.contradictions.first() {
        let others = match merger.contradictions.len() - 1 {
            0 => String::new(),
            more => format!(", with {more} more like it"),
        };
        let doubt =
            format!("the sources contradict each other: {first}, so it counts as unknown{others}");
        machine.origin.doubts.push(doubt);
    }
}

/// The GPUs of a snapshot, whether it lists them or has them only in its tree.
fn listed_gpus(snapshot: &Snapshot) -> Vec<Gpu> {
    if snapshot.gpus.known().is_some() || snapshot.validate().is_err() {
        return snapshot.gpus.items().to_vec();
    }
    let listed = |id: FunctionId| Gpu { function: Fact::Known(id), ..Gpu::default() };
    Topology::of_any(snapshot).gpus().iter().map(|gpu| listed(gpu.id)).collect()
}

/// GPUs without a number get theirs by position. Numbers that clash are from different views.
fn in_order(mut gpus: Vec<Gpu>) -> Vec<Gpu> {
    if !gpus.iter().filter_map(|gpu| gpu.number.get()).all_unique() {
        gpus.iter_mut().for_each(|gpu| gpu.number = Fact::NotCollected);
    }
    gpus.sort_by_key(|gpu| gpu.function.get());
    gpus
}

/// A NIC with a name takes the place of one that is only known to be able to have one.
fn add_nics(ours: &mut Fact<Vec<Nic>>, theirs: Fact<Vec<Nic>>) {
    let (Fact::Known(own), Fact::Known(other)) = (&mut *ours, &theirs) else {
        return fill(ours, theirs);
    };
    let from_matrix = |nic: &Nic| matches!(nic.function, FunctionId::Nic(_));
    if other.iter().any(from_matrix) {
        own.retain(|nic| nic.name.known().is_some() || from_matrix(nic));
    }
    for nic in other {
        let is_same = |own: &&mut Nic| {
            let lacks_name = own.name.known().is_none() || nic.name.known().is_none();
            own.function == nic.function && (lacks_name || own.name == nic.name)
        };
        match own.iter_mut().find(is_same) {
            Some(own) => {
                fill(&mut own.name, nic.name.clone());
                own.number = own.number.or(nic.number);
            }
            None => own.push(nic.clone()),
        }
    }
}

/// For facts that change from moment to moment, or that tools spell differently.
fn fill<T>(ours: &mut Fact<T>, theirs: Fact<T>) {
    if ours.is_not_collected() || ours.failed_with(Cause::Permission) && theirs.is_settled() {
        *ours = theirs;
    }
}

impl Merger {
    /// For facts that must agree.
    fn agree<T: PartialEq + Serialize>(
        &mut self,
        what: impl Display,
        ours: &mut Fact<T>,
        theirs: Fact<T>,
    ) {
        match (&*ours, &theirs) {
            (Fact::Known(old), Fact::Known(new)) if old != new => {
                let [old, new] = [old, new].map(|value| serde_json::json!(value));
                *ours = self.contradiction(format!(
                    "{what} is {new} in {} and {old} elsewhere",
                    self.source
                ));
            }
            _ => fill(ours, theirs),
        }
    }

    fn contradiction<T>(&mut self, sentence: String) -> Fact<T> {
        self.contradictions.push(sentence.clone());
        Fact::unreadable(Cause::Error, sentence)
    }

    fn host(&mut self, ours: &mut Host, theirs: Host) {
        self.agree("the host's name", &mut ours.name, theirs.name);
        self.agree("the driver", &mut ours.driver, theirs.driver);
        fill(&mut ours.kernel, theirs.kernel);
        fill(&mut ours.virtual_machine, theirs.virtual_machine);
        fill(&mut ours.cpus, theirs.cpus);
        fill(&mut ours.cpu.architecture, theirs.cpu.architecture);
        fill(&mut ours.cpu.vendor, theirs.cpu.vendor);
        fill(&mut ours.cpu.family, theirs.cpu.family);
        fill(&mut ours.cpu.model, theirs.cpu.model);
    }

    fn function(&mut self, id: FunctionId, ours: &mut Function, theirs: Function) {
        if *ours == Function::default() {
            *ours = theirs;
            return;
        }
        self.agree(format_args!("the bridge above {id}"), &mut ours.parent, theirs.parent);
        self.agree(format_args!("the vendor of {id}"), &mut ours.vendor, theirs.vendor);
        self.agree(format_args!("the device id of {id}"), &mut ours.device, theirs.device);
        self.agree(format_args!("the NUMA node of {id}"), &mut ours.numa_node, theirs.numa_node);
        self.agree(format_args!("the driver of {id}"), &mut ours.driver, theirs.driver);
        self.agree(format_args!("ACS at {id}"), &mut ours.acs, theirs.acs);
        self.agree(format_args!("BAR1 of {id}, in MiB,"), &mut ours.bar1_mib, theirs.bar1_mib);
        let widths = [&ours.link, &theirs.link].map(|link| link.get().map(|end| end.current.width));
        if let [Some(old), Some(new)] = widths
            && old != new
        {
            let sentence =
                format!("the link of {id} is x{new} in {} and x{old} elsewhere", self.source);
            ours.link = self.contradiction(sentence);
        }
        fill(&mut ours.link, theirs.link);
        fill(&mut ours.class, theirs.class);
        ours.subsystem = ours.subsystem.or(theirs.subsystem);
        ours.model = ours.model.take().or(theirs.model);
    }

    fn gpu(&mut self, ours: &mut Gpu, theirs: Gpu) {
        let id = ours.function.get().map(|id| id.to_string()).unwrap_or_default();
        self.agree(format_args!("the UUID of {id}"), &mut ours.uuid, theirs.uuid);
        self.agree(
            format_args!("the own NUMA node of {id}"),
            &mut ours.numa_node,
            theirs.numa_node,
        );
        // A container numbers its GPUs from 0.
        fill(&mut ours.number, theirs.number);
        fill(&mut ours.name, theirs.name);
        fill(&mut ours.serial, theirs.serial);
        fill(&mut ours.fabric, theirs.fabric);
        fill(&mut ours.nvlink_mb_per_s, theirs.nvlink_mb_per_s);
        fill(&mut ours.memory_mib, theirs.memory_mib);
        fill(&mut ours.mig, theirs.mig);
        ours.error = ours.error.take().or(theirs.error);
        for (capability, statuses) in theirs.p2p {
            let what = format!("the peer access of {id}");
            self.agree(what, ours.p2p.entry(capability).or_default(), statuses);
        }
        match (&mut ours.nvlinks, theirs.nvlinks) {
            (Fact::Known(own), Fact::Known(other)) => {
                if let Err(what) = far_ends::combine(own, other) {
                    self.contradictions.push(format!("{id} has {what}"));
                }
            }
            (own, other) => fill(own, other),
        }
    }
}
