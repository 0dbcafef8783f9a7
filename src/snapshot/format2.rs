//! Format 2, which kept the results inside `live`, by GPU. Records that only gained optional fields
//! are read as today's.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{
    Count, Cuda, Disk, Event, Fact, Function, FunctionId, Gpu, Host, HostBridge, HostId, Live,
    Logged, Mechanism, Memory, Nccl, Nic, NumaNode, Nvml, Origin, Program, Record, Skip, Snapshot,
    SoakTime, Trial,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    format: String,
    version: u32,
    modelled: bool,
    origin: Origin,
    host: Host,
    numa: Fact<BTreeMap<u32, NumaNode>>,
    host_bridges: BTreeMap<HostId, HostBridge>,
    pci: BTreeMap<FunctionId, Function>,
    gpus: Fact<Vec<Gpu>>,
    nics: Fact<Vec<Nic>>,
    disks: Fact<Vec<Disk>>,
    nvml: Fact<Nvml>,
    selected: Option<Vec<FunctionId>>,
    cuda: Fact<Cuda>,
    live: Fact<OldLive>,
    #[serde(default)]
    nccl: Nccl,
    #[serde(default)]
    counters: Fact<Vec<Count>>,
    #[serde(default)]
    kernel_log: Fact<Vec<Logged>>,
    warnings: Vec<String>,
}

/// Format 1 has the same.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OldLive {
    buffer_bytes: u64,
    gpus: BTreeMap<FunctionId, OldTrials>,
    soak: Option<SoakTime>,
}

/// Everything tried with one GPU as the accessing side.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OldTrials {
    own: Trial,
    host: Trial,
    host_node: Option<u32>,
    peers: BTreeMap<FunctionId, Trial>,
    #[serde(default)]
    ipc: BTreeMap<FunctionId, Trial>,
    #[serde(default)]
    export: BTreeMap<FunctionId, Trial>,
    withdrawn: Option<Skip>,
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
            pci: self.pci,
            gpus: self.gpus,
            nics: self.nics,
            disks: self.disks,
            nvml: self.nvml,
            selected: self.selected,
            cuda: self.cuda,
            nccl: self.nccl,
            counters: self.counters,
            kernel_log: self.kernel_log,
            warnings: self.warnings,
            ..Snapshot::blank(self.origin)
        };
        for logged in snapshot.kernel_log.items_mut() {
            // Only the first line was kept, and a later one may have been fatal.
            if let (Event::Xid(code), Some(line)) = (logged.event, &logged.line)
                && (logged.times == 1 || !logged.event.is_nvlink())
            {
                logged.event = Event::of_xid(code, line);
            }
        }
        snapshot.live = self.live.map(|old| old.upgraded(&mut snapshot));
        snapshot
    }
}

impl OldLive {
    /// Moves the results into a snapshot that has CUDA's claims already.
    pub(super) fn upgraded(self, snapshot: &mut Snapshot) -> Live {
        let mut live = Live { buffer_bytes: self.buffer_bytes, soak: self.soak, ..Live::default() };
        for (from, old) in self.gpus {
            live.host_nodes.extend(old.host_node.map(|node| (from, node)));
            live.withdrawn.extend(old.withdrawn.map(|skip| (from, skip)));
            let mut add = |to: Memory, mechanism: Mechanism, outcome: Trial| {
                let record = Record { from, to, mechanism, program: Program::Topo, outcome };
                snapshot.results.push(record);
            };
            add(Memory::Host, Mechanism::InProcess, old.host);
            add(Memory::Gpu(from), Mechanism::InProcess, old.own);
            for (to, outcome) in old.peers {
                // Only the claim told a copy through the host from a direct one.
                let claim = snapshot.cuda.known().and_then(|cuda| cuda.claim(from, to).get());
                let mechanism = match claim {
                    Some(claim) if !claim.access => Mechanism::ThroughHost,
                    _ => Mechanism::InProcess,
                };
                add(Memory::Gpu(to), mechanism, outcome);
            }
            for (mechanism, peers) in [(Mechanism::Ipc, old.ipc), (Mechanism::Export, old.export)] {
                peers
                    .into_iter()
                    .for_each(|(to, outcome)| add(Memory::Gpu(to), mechanism, outcome));
            }
        }
        live
    }
}
