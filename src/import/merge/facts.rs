//! Adds the facts of one source to those of others.
//!
//! `merge!` names every field of a record, so that a new field does not compile until it is merged.

use std::cmp::{Ordering, Reverse};
use std::fmt::Display;

use itertools::Itertools;
use serde::Serialize;

use super::{far_ends, source};
use crate::import::log;
use crate::snapshot::{
    Cause, Cpu, Cuda, Fact, Function, FunctionId, Gpu, Host, Nccl, Nic, Origin, Paste, Snapshot,
};
use crate::topology::Topology;

/// Merges the fields of `$theirs` into `$ours`, each with the function that is named before it. The
/// fields listed under `left` become local variables, for the caller to merge.
macro_rules! merge {
    ($type:ident($ours:expr, $theirs:expr) left: $($left:ident)*; $($how:ident: $($field:ident)*;)*) => {
        let $type { $($left,)* $($($field,)*)* } = $theirs;
        $($($how(&mut $ours.$field, $field);)*)*
    };
}

/// Notes where a source contradicts those before it.
struct Merger {
    source: String,
    /// Whether the machine has an output of the same tool already.
    is_repeated: bool,
    contradictions: Vec<String>,
}

pub(super) fn add(machine: &mut Snapshot, part: Snapshot) {
    let mut merger = Merger {
        source: source(&part).to_string(),
        is_repeated: machine.origin.has(source(&part)),
        contradictions: Vec::new(),
    };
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
    merge!(Snapshot(machine, part)
        left: host pci host_bridges cuda counters kernel_log paste;
        keep: format version gpus;
        fill: numa disks nvml live;
        first: selected cluster;
        either: modelled;
        append: results runs warnings;
        add_origin: origin;
        add_nics: nics;
        add_nccl: nccl;
    );
    merger.host(&mut machine.host, host);
    for (id, function) in pci {
        merger.function(id, machine.pci.entry(id).or_default(), function);
    }
    for (id, bridge) in host_bridges {
        machine.host_bridges.entry(id).or_insert(bridge);
    }
    match (&mut machine.kernel_log, kernel_log) {
        (Fact::Known(ours), Fact::Known(theirs)) => log::extend(ours, theirs),
        (ours, theirs) => fill(ours, theirs),
    }
    // If there is both a `-m` and a `-mp` matrix, the tree already has the PCIe labels, so keep
    // `-m` for printing.
    let has_nvlink = |paste: &Fact<Paste>| paste.known().map(|paste| paste.matrix.knows_nvlink);
    if has_nvlink(&paste) > has_nvlink(&machine.paste) {
        machine.paste = paste;
    }
    merger.cuda(&mut machine.cuda, cuda);
    match (&mut machine.counters, counters) {
        (Fact::Known(ours), Fact::Known(theirs)) => ours.extend(theirs),
        (ours, theirs) => fill(ours, theirs),
    }

    if let Some(first) = merger.contradictions.first() {
        let others = match merger.contradictions.len() - 1 {
            0 => String::new(),
            more => format!(" (and {more} more of this kind)"),
        };
        let doubt = format!("the sources contradict each other: {first}{others}");
        machine.origin.doubts.push(doubt);
    }
}

fn add_origin(ours: &mut Origin, theirs: Origin) {
    merge!(Origin(ours, theirs)
        left: sources; fill: taken; first: inferred local_time; either: order_assumed; append: lost doubts fragments;
    );
    if let Some(ours) = ours.sources.known_mut() {
        ours.extend(sources.items());
        ours.dedup();
    }
}

fn add_nccl(ours: &mut Nccl, theirs: Nccl) {
    merge!(Nccl(ours, theirs)
        left: variables;
        fill: version imex_channels shm_mib locked_kib peer_memory open_driver;
        first: topology_file;
    );
    match (&mut ours.variables, variables) {
        (Fact::Known(ours), Fact::Known(theirs)) => {
            theirs.into_iter().for_each(|(name, value)| _ = ours.entry(name).or_insert(value))
        }
        (ours, theirs) => fill(ours, theirs),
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

/// Sorts the GPUs by address, so that those without a number get one from their position. Duplicate
/// numbers come from sources that see different GPUs, so then all numbers are dropped.
fn in_order(mut gpus: Vec<Gpu>) -> Vec<Gpu> {
    if !gpus.iter().filter_map(|gpu| gpu.number.get()).all_unique() {
        gpus.iter_mut().for_each(|gpu| gpu.number = Fact::NotCollected);
    }
    gpus.sort_by_key(|gpu| gpu.function.get());
    gpus
}

/// Merges the NICs. A NIC with an RDMA name replaces one that is only known to be RDMA-capable.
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
                merge!(Nic(own, nic.clone()) left:; keep: function; first: number; fill: name port interface slot;);
            }
            None => own.push(nic.clone()),
        }
    }
}

/// Keeps our value if we have one, without comparing. This is for facts that change over time, or
/// that tools spell differently.
fn fill<T>(ours: &mut Fact<T>, theirs: Fact<T>) {
    if ours.is_not_collected() || ours.failed_with(Cause::Permission) && theirs.is_settled() {
        *ours = theirs;
    }
}

fn keep<T>(_ours: &mut T, _theirs: T) {}

fn first<T>(ours: &mut Option<T>, theirs: Option<T>) {
    *ours = ours.take().or(theirs);
}

fn either(ours: &mut bool, theirs: bool) {
    *ours |= theirs;
}

fn append<C: IntoIterator + Extend<C::Item>>(ours: &mut C, theirs: C) {
    ours.extend(theirs);
}

impl Merger {
    /// Merges a fact that must be equal in both sources.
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
                    "{what} is {new} in {} but {old} in another source",
                    self.source
                ));
            }
            _ => fill(ours, theirs),
        }
    }

    /// Merges a fact that can show a problem. If the two values differ in `severity`, the worse one
    /// is kept.
    fn keep_worse<T, K: Ord>(
        &mut self,
        what: impl Display,
        ours: &mut Fact<T>,
        theirs: Fact<T>,
        severity: impl Fn(&T) -> K,
    ) {
        let order =
            ours.known().zip(theirs.known()).map(|(old, new)| severity(new).cmp(&severity(old)));
        match order {
            None | Some(Ordering::Equal) => return fill(ours, theirs),
            Some(Ordering::Greater) => *ours = theirs,
            Some(Ordering::Less) => {}
        }
        self.contradictions
            .push(format!("{what} differs in {}, so the worse value is used", self.source));
    }

    fn contradiction<T>(&mut self, sentence: String) -> Fact<T> {
        self.contradictions.push(format!("{sentence}, so it is treated as unknown"));
        Fact::unreadable(Cause::Error, sentence)
    }

    /// Merges CUDA's facts. One program may give the claims, and another the performance ranks.
    fn cuda(&mut self, ours: &mut Fact<Cuda>, theirs: Fact<Cuda>) {
        let (Fact::Known(own), Fact::Known(other)) = (&mut *ours, &theirs) else {
            return fill(ours, theirs);
        };
        for (&id, gpu) in &other.gpus {
            let known = own.gpus.entry(id).or_insert(gpu.clone());
            for (&peer, claim) in &gpu.peers {
                match (known.peers.entry(peer).or_default(), claim) {
                    (Fact::Known(old), Fact::Known(new)) if old.access == new.access => {
                        (old.rank, old.atomics) =
                            (old.rank.or(new.rank), old.atomics.or(new.atomics))
                    }
                    (old, new) => self.agree(
                        format_args!("CUDA's peer access claim from {id} to {peer}"),
                        old,
                        new.clone(),
                    ),
                }
            }
        }
    }

    fn host(&mut self, ours: &mut Host, theirs: Host) {
        merge!(Host(ours, theirs)
            left: name driver cpu; fill: kernel virtual_machine cpus cpuset_cpus cpuset_nodes; either: container;
        );
        merge!(Cpu(ours.cpu, cpu) left:; fill: architecture vendor family model;);
        self.agree("the host name", &mut ours.name, name);
        self.agree("the driver version", &mut ours.driver, driver);
    }

    fn function(&mut self, id: FunctionId, ours: &mut Function, theirs: Function) {
        if *ours == Function::default() {
            *ours = theirs;
            return;
        }
        merge!(Function(ours, theirs)
            left: parent vendor device driver numa_node link acs bar1_mib;
            fill: class iommu;
            first: device_node subsystem model;
        );
        self.agree(format_args!("the bridge above {id}"), &mut ours.parent, parent);
        self.agree(format_args!("the vendor of {id}"), &mut ours.vendor, vendor);
        self.agree(format_args!("the device id of {id}"), &mut ours.device, device);
        self.agree(format_args!("the NUMA node of {id}"), &mut ours.numa_node, numa_node);
        self.agree(format_args!("the driver of {id}"), &mut ours.driver, driver);
        self.keep_worse(format_args!("ACS at {id}"), &mut ours.acs, acs, |acs| acs.redirects());
        self.agree(format_args!("BAR1 of {id}, in MiB,"), &mut ours.bar1_mib, bar1_mib);
        self.keep_worse(format_args!("the PCIe link of {id}"), &mut ours.link, link, |end| {
            Reverse(end.current.width)
        });
    }

    fn gpu(&mut self, ours: &mut Gpu, theirs: Gpu) {
        // A container numbers its GPUs from 0, so two numbers need not agree.
        merge!(Gpu(ours, theirs)
            left: uuid numa_node fabric nvlinks nvlink_mb_per_s mig p2p health;
            keep: function;
            fill: number name serial memory_mib memory_used_mib board switch_links c2c_links processes;
            first: jobs error;
        );
        let id = ours.function.get().map(|id| id.to_string()).unwrap_or_default();
        self.agree(format_args!("the UUID of {id}"), &mut ours.uuid, uuid);
        self.agree(format_args!("the GPU NUMA ID of {id}"), &mut ours.numa_node, numa_node);
        self.keep_worse(
            format_args!("the NVLink fabric state of {id}"),
            &mut ours.fabric,
            fabric,
            |fabric| (!fabric.is_ready(), !fabric.problems().is_empty(), fabric.clique),
        );
        // Some tools include protocol overhead in a link's speed and others do not, so only a large
        // difference counts.
        let rates = ours.nvlink_mb_per_s.get().zip(nvlink_mb_per_s.get());
        if rates.is_some_and(|(old, new)| old.abs_diff(new) > old.max(new) / 8) {
            let what = format!("the NVLink speed of {id}");
            self.keep_worse(what, &mut ours.nvlink_mb_per_s, nvlink_mb_per_s.clone(), |&rate| {
                Reverse(rate)
            });
        }
        fill(&mut ours.nvlink_mb_per_s, nvlink_mb_per_s);
        self.agree(format_args!("MIG on {id}"), &mut ours.mig, mig);
        // Readings change over time, and it is unknown which is later, so the worse one is kept.
        for (indicator, reading) in health {
            let own = ours.health.entry(indicator).or_default();
            if reading.get() > own.get() || own.is_not_collected() {
                *own = reading;
            }
        }
        for (capability, statuses) in p2p {
            let what = format!("the peer access status of {id}");
            self.agree(what, ours.p2p.entry(capability).or_default(), statuses);
        }
        match (&mut ours.nvlinks, nvlinks) {
            (Fact::Known(own), Fact::Known(other)) => {
                if let Err(what) = far_ends::combine(own, other, self.is_repeated) {
                    self.contradictions.push(format!("{id} has {what}"));
                }
            }
            (own, other) => fill(own, other),
        }
    }
}
