//! Reads a topology file of NCCL: a dump (`NCCL_TOPO_DUMP_FILE`) or a skeleton (`NCCL_TOPO_FILE`).
//!
//! A `pci` element that contains others is a whole switch. The file omits its downstream ports, the
//! root ports and the host bridges, so they are added without addresses. Link speeds and widths are
//! ignored, because they are only the maxima of the link's ends, or were written by hand.

use std::collections::BTreeMap;

use itertools::Itertools;
use roxmltree::Node;

use super::build;
use crate::snapshot::{
    BusId, Cpu, Fact, Function, FunctionId, Gpu, Hex, HostBridge, HostId, NVIDIA, Nic, NumaNode,
    Parent, Remote, Snapshot, Source,
};
use crate::util::parse_error::ParseError;
use crate::util::xml::{self, Dialect, Xml, children};

pub(crate) const FORMAT: Dialect = Dialect { name: "NCCL topology", root: "system", child: "cpu" };

/// Skeletons give their made-up switches this domain.
const INVENTED_DOMAIN: u32 = 0xffff;

struct Reader<'a> {
    xml: &'a Xml<'a>,
    snapshot: Snapshot,
    gpus: Vec<Gpu>,
    nics: Vec<Nic>,
}

/// Reads the first topology in a text.
pub(crate) fn read(text: &str) -> Result<Snapshot, ParseError> {
    let xml = FORMAT.parse(text)?;
    let snapshot = build::blank(Source::Nccl);
    let mut reader = Reader { xml: &xml, snapshot, gpus: Vec::new(), nics: Vec::new() };

    // A dump of a rack with NVLink between its machines holds them all.
    let cpus = children(xml.root(), "cpu").collect_vec();
    let hosts = cpus.iter().map(|cpu| cpu.attribute("host_hash")).unique().collect_vec();
    if hosts.len() > 1 {
        let warning =
            format!("the NCCL topology holds {} hosts; only the first one was read", hosts.len());
        reader.snapshot.warnings.push(warning);
    }
    let mut nodes = BTreeMap::new();
    for (&cpu, index) in cpus.iter().filter(|cpu| cpu.attribute("host_hash") == hosts[0]).zip(0..) {
        let numa_node = xml::number(cpu, "numaid");
        let cpus = Fact::if_stated(cpu.attribute("affinity").and_then(build::cpu_mask));
        if let Some(id) = numa_node {
            nodes.insert(id, NumaNode { cpus, distances: Fact::NotCollected });
        }
        let host = HostId::Unnamed(index);
        let bridge = HostBridge { numa_node, merged: true, ..HostBridge::default() };
        reader.snapshot.host_bridges.insert(host, bridge);
        reader.snapshot.host.cpu = processor(cpu);
        reader.add_bus(cpu, Parent::Host(host))?;
    }

    let Reader { mut snapshot, mut gpus, nics, .. } = reader;
    // The file omits NUMA nodes that have none of the job's devices, so the machine may have more
    // nodes than it lists.
    if snapshot.host_bridges.values().all(|bridge| bridge.numa_node.is_some()) && !nodes.is_empty()
    {
        snapshot.numa = Fact::Known(nodes);
    }
    if !gpus.iter().map(|gpu| gpu.number.get()).all_unique() {
        gpus.iter_mut().for_each(|gpu| gpu.number = Fact::NotCollected);
    }
    gpus.sort_by_key(|gpu| gpu.function.get());
    if gpus.iter().any(|gpu| gpu.nvlinks.is_settled()) {
        snapshot.gpus = Fact::Known(gpus);
    }
    if !nics.is_empty() {
        snapshot.nics = Fact::Known(nics);
    }
    Ok(snapshot)
}

impl Reader<'_> {
    /// Adds the `pci` elements in a `cpu` or a switch, each below a port of its own.
    fn add_bus(&mut self, bus: Node<'_, '_>, parent: Parent) -> Result<(), ParseError> {
        for pci in children(bus, "pci") {
            let Some(address) = pci.attribute("busid").and_then(|id| id.parse::<BusId>().ok())
            else {
                return Err(self.xml.error(pci, "a pci element has no valid busid"));
            };
            let port = build::add_bridge(&mut self.snapshot, parent);
            let mut function = identify(pci, port);
            let is_switch = children(pci, "pci").next().is_some();
            let mut id = FunctionId::Address(address);
            if is_switch {
                function.class = Fact::Known(build::BRIDGE);
                if address.bus.domain == INVENTED_DOMAIN {
                    id = FunctionId::Bridge(self.snapshot.pci.len() as u32);
                }
            }
            if function.is_gpu() {
                let gpu = self.gpu(pci, id)?;
                self.gpus.push(gpu);
            }
            self.nics.extend(nics(pci, id, &function));
            if self.snapshot.pci.insert(id, function).is_some() {
                return Err(self.xml.error(pci, format!("{id} is listed twice")));
            }
            self.add_bus(pci, Parent::Bridge(id))?;
        }
        Ok(())
    }

    /// Reads a GPU. For a dump, NCCL has queried NVML for each link, so no `nvlink` element means
    /// that there is no NVLink. A hand-written file proves no such thing, and is recognised by its
    /// missing vendor ids.
    fn gpu(&mut self, pci: Node<'_, '_>, id: FunctionId) -> Result<Gpu, ParseError> {
        let mut gpu = Gpu { function: Fact::Known(id), ..Gpu::default() };
        if let Some(element) = children(pci, "gpu").next() {
            let ends: Option<Vec<_>> = children(element, "nvlink").map(far_end).collect();
            let Some(bundles) = ends.and_then(build::counted_bundles) else {
                return Err(self.xml.error(element, format!("{id} cannot have these NVLinks")));
            };
            gpu.number = Fact::if_stated(xml::number(element, "dev"));
            if bundles.iter().any(|bundle| bundle.address == Some(id)) {
                let warning =
                    "NCCL's topology has NVLinks from a GPU to itself, which were ignored";
                self.snapshot.warnings.push(warning.into());
            }
            if pci.has_attribute("vendor") || !bundles.is_empty() {
                gpu.nvlinks = Fact::Known(bundles);
            }
        }
        Ok(gpu)
    }
}

fn identify(pci: Node<'_, '_>, parent: Parent) -> Function {
    let written = |name: &str| pci.attribute(name).and_then(build::hex);
    // Skeletons write 0xffff for what they do not care about.
    let id = |name: &str| written(name).filter(|&id| id != Hex(0xffff));
    let mut function = Function {
        vendor: Fact::if_stated(id("vendor")),
        device: Fact::if_stated(id("device")),
        class: Fact::if_stated(id("class")),
        subsystem: written("subsystem_vendor").zip(written("subsystem_device")),
        ..Function::below(parent)
    };
    let gpu = children(pci, "gpu").next();
    if gpu.is_some() && function.class.known().is_none() {
        function.class = Fact::Known(build::GPU);
    }
    // NCCL treats every display function as a GPU. AMD's port of NCCL marks its GPUs with `gcn`.
    let is_display = function.subclass().is_some_and(|class| class >> 8 == 0x03);
    if is_display && id("vendor").is_none() && !gpu.is_some_and(|gpu| gpu.has_attribute("gcn")) {
        function.vendor = Fact::Known(NVIDIA);
    }
    function
}

fn far_end(nvlink: Node<'_, '_>) -> Option<(u32, Remote, Option<FunctionId>)> {
    let remote = match nvlink.attribute("tclass").and_then(build::hex) {
        Some(Hex(0x06_8000)) => Remote::Switch,
        Some(Hex(0x06_8001)) => Remote::Cpu,
        Some(Hex(0x03_0000..=0x03_ffff)) => Remote::Gpu,
        _ => Remote::Unknown,
    };
    let address = nvlink.attribute("target").and_then(|target| target.parse::<BusId>().ok());
    Some((xml::number(nvlink, "count")?, remote, address.map(FunctionId::from)))
}

/// The RDMA devices on a function. A `net` can be a plain interface too, or several fused by `+`.
fn nics(pci: Node<'_, '_>, id: FunctionId, function: &Function) -> Vec<Nic> {
    let nets = children(pci, "nic").flat_map(|nic| children(nic, "net"));
    let names = nets.filter_map(|net| net.attribute("name")).flat_map(|name| name.split('+'));
    let is_rdma = |name: &&str| {
        let rdma = ["mlx", "rdmap", "roce", "bnxt_re", "irdma", "ionic", "hfi"];
        let interface = ["en", "eth", "bond", "ibs", "ib0", "ib1"];
        rdma.iter().any(|start| name.starts_with(start))
            || function.can_do_rdma() && !interface.iter().any(|start| name.starts_with(start))
    };
    let named = names.filter(is_rdma).unique().map(|name| Nic::new(id, Fact::Known(name.into())));
    let mut nics = named.collect_vec();
    if nics.is_empty() && function.can_do_rdma() {
        nics.push(Nic::new(id, Fact::NotCollected));
    }
    nics
}

fn processor(cpu: Node<'_, '_>) -> Cpu {
    // NCCL stores the extended family in the upper four bits, while the kernel adds it to the
    // family.
    let family =
        xml::number(cpu, "familyid").map(|id| if id & 15 == 15 { 15 + (id >> 4) } else { id });
    Cpu {
        architecture: Fact::if_stated(cpu.attribute("arch").and_then(build::architecture)),
        vendor: Fact::if_stated(cpu.attribute("vendor").map(String::from)),
        family: Fact::if_stated(family),
        model: Fact::if_stated(xml::number(cpu, "modelid")),
    }
}
