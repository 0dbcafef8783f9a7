//! The records of format 1 that have changed their shape since. Those that only gained optional
//! fields are read as today's.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::format2::OldLive;
use super::{
    Acs, Bundle, Capability, Cuda, Disk, Fabric, Fact, Function, FunctionId, Gpu, Hex, Host,
    HostBridge, HostId, LinkEnd, Nic, NumaNode, Nvml, Origin, P2pStatus, Parent, Snapshot,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    format: String,
    version: u32,
    modelled: bool,
    host: Host,
    numa: Fact<BTreeMap<u32, NumaNode>>,
    host_bridges: BTreeMap<HostId, HostBridge>,
    pci: BTreeMap<FunctionId, OldFunction>,
    nvml: Fact<OldNvml>,
    selected: Option<Vec<FunctionId>>,
    cuda: Fact<Cuda>,
    live: Fact<OldLive>,
    warnings: Vec<String>,
}

/// It held the names of its NICs and disks.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OldFunction {
    parent: Fact<Parent>,
    vendor: Fact<Hex>,
    device: Fact<Hex>,
    class: Fact<Hex>,
    driver: Fact<String>,
    numa_node: Fact<u32>,
    model: Option<String>,
    #[serde(default)]
    rdma: Vec<String>,
    #[serde(default)]
    disks: Vec<String>,
    link: Fact<LinkEnd>,
    acs: Fact<Acs>,
    iommu: Fact<String>,
    bar1_mib: Fact<u64>,
}

/// It held the GPUs, in the order of their numbers.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OldNvml {
    driver: Fact<String>,
    confidential_computing: Fact<bool>,
    gpus: Vec<OldGpu>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OldGpu {
    bus_id: Fact<FunctionId>,
    name: Fact<String>,
    uuid: Fact<String>,
    serial: Fact<String>,
    numa_node: Fact<u32>,
    board: Fact<u32>,
    fabric: Fact<Fabric>,
    nvlinks: Fact<Vec<Bundle>>,
    nvlink_mb_per_s: Fact<u32>,
    mig: Fact<bool>,
    processes: Fact<u32>,
    memory_used_mib: Fact<u64>,
    p2p: BTreeMap<Capability, Fact<BTreeMap<FunctionId, P2pStatus>>>,
}

impl File {
    /// Today's records, under the file's own header.
    pub(super) fn upgraded(self) -> Snapshot {
        let mut snapshot = Snapshot {
            format: self.format,
            version: self.version,
            modelled: self.modelled,
            host: self.host,
            numa: self.numa,
            host_bridges: self.host_bridges,
            selected: self.selected,
            cuda: self.cuda,
            warnings: self.warnings,
            ..Snapshot::blank(Origin::default())
        };
        snapshot.live = self.live.map(|old| old.upgraded(&mut snapshot));
        snapshot.nvml = self.nvml.map(|OldNvml { driver, confidential_computing, gpus }| {
            snapshot.gpus = Fact::Known(gpus.into_iter().zip(0..).map(upgraded_gpu).collect());
            Nvml { driver, confidential_computing }
        });
        let (mut nics, mut disks) = (Vec::new(), Vec::new());
        for (function, mut old) in self.pci {
            nics.extend(old.rdma.drain(..).map(|name| Nic::new(function, Fact::Known(name))));
            disks.extend(old.disks.drain(..).map(|name| Disk { function, name }));
            snapshot.pci.insert(function, upgraded_function(old));
        }
        snapshot.disks = Fact::Known(disks);

        // It wrote an empty list where it had none to read.
        if !nics.is_empty() || !snapshot.pci.values().any(Function::can_do_rdma) {
            snapshot.nics = Fact::Known(nics);
        }
        if snapshot.host.cpus.known().is_some_and(|cpus| cpus.is_empty()) {
            snapshot.host.cpus = Fact::NotCollected;
        }
        if snapshot.numa.known().is_some_and(|nodes| nodes.is_empty()) {
            snapshot.numa = Fact::Absent;
        }
        // It told a missing library from a failed one only in words.
        if snapshot.cuda.error().is_some_and(|error| error.reason == "libcuda was not found") {
            snapshot.cuda = Fact::Absent;
        }
        snapshot
    }
}

fn upgraded_function(old: OldFunction) -> Function {
    Function {
        parent: old.parent,
        vendor: old.vendor,
        device: old.device,
        class: old.class,
        driver: old.driver,
        numa_node: old.numa_node,
        model: old.model,
        link: old.link,
        acs: old.acs,
        iommu: old.iommu,
        bar1_mib: old.bar1_mib,
        ..Function::default()
    }
}

#[allow(clippy::needless_update, reason = "what a later format adds is not collected")]
fn upgraded_gpu((old, number): (OldGpu, u32)) -> Gpu {
    Gpu {
        function: old.bus_id,
        number: Fact::Known(number),
        name: old.name,
        uuid: old.uuid,
        serial: old.serial,
        numa_node: old.numa_node,
        board: old.board,
        fabric: old.fabric,
        nvlinks: old.nvlinks,
        nvlink_mb_per_s: old.nvlink_mb_per_s,
        mig: old.mig,
        processes: old.processes,
        memory_used_mib: old.memory_used_mib,
        p2p: old.p2p,
        ..Gpu::default()
    }
}
