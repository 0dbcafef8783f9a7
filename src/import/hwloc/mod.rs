//! Reads the XML of `lstopo`, in hwloc's formats 1 to 3.
//!
//! Link speeds are ignored. hwloc records the current speed, and an idle GPU's link is slowed down
//! to save power.

mod numa;
mod nvlink;

use std::collections::BTreeMap;

use itertools::Itertools;
use roxmltree::Node;

use super::xml::{self, Dialect, Xml, children};
use super::{ParseError, build};
use crate::import::parts;
use crate::snapshot::{
    BROADCOM, BusId, Cpu, Disk, Fact, Function, FunctionId, Gpu, Host, HostBridge, HostId, NVIDIA,
    Nic, Parent, Snapshot, Source,
};

pub(super) const FORMAT: Dialect = Dialect { name: "hwloc XML", root: "topology", child: "object" };

struct Reader<'a> {
    xml: &'a Xml<'a>,
    snapshot: Snapshot,
    gpus: BTreeMap<FunctionId, Gpu>,
    nics: Vec<Nic>,
    disks: Vec<Disk>,
    /// The function of each PCI or OS device, by its `gp_index`.
    indexed: BTreeMap<u32, FunctionId>,
    is_confined: bool,
}

/// Reads the first topology in a text.
pub(super) fn read(text: &str) -> Result<Snapshot, ParseError> {
    let xml = FORMAT.parse(text)?;
    let mut reader = Reader {
        xml: &xml,
        snapshot: build::blank(Source::Hwloc),
        gpus: BTreeMap::new(),
        nics: Vec::new(),
        disks: Vec::new(),
        indexed: BTreeMap::new(),
        is_confined: numa::is_confined(xml.root()),
    };
    reader.snapshot.host = host(xml.root());
    reader.snapshot.numa = numa::nodes(xml.root());
    reader.add_below(xml.root(), None)?;
    if reader.is_confined {
        numa::confine(&mut reader.snapshot);
    }

    let Reader { mut snapshot, mut gpus, nics, disks, indexed, .. } = reader;
    for (id, node) in numa::gpu_memory(xml.root()) {
        gpus.entry(id).and_modify(|gpu| gpu.numa_node = Fact::Known(node));
    }
    nvlink::add(xml.root(), &indexed, &mut snapshot, &mut gpus);
    snapshot.gpus = Fact::Known(gpus.into_values().collect());
    // `--no-io` and `--filter` leave OS devices out.
    if xml.root().descendants().any(|object| object.attribute("type") == Some("OSDev")) {
        (snapshot.nics, snapshot.disks) = (Fact::Known(nics), Fact::Known(disks));
    }
    Ok(snapshot)
}

impl Reader<'_> {
    /// Adds the objects in an element. `parent` is the bridge above them, if there is one.
    fn add_below(&mut self, above: Node<'_, '_>, parent: Option<Parent>) -> Result<(), ParseError> {
        for object in children(above, "object") {
            let inside = match object.attribute("type") {
                Some("Bridge") if !object.has_attribute("pci_busid") => {
                    Some(Parent::Host(self.add_host_bridge(object)?))
                }
                Some("Bridge" | "PCIDev") => {
                    Some(Parent::Bridge(self.add_function(object, parent)?))
                }
                _ => parent,
            };
            self.add_below(object, inside)?;
        }
        Ok(())
    }

    /// Adds a host bridge. Its bus range is written as `0000:[2b-3b]`.
    fn add_host_bridge(&mut self, object: Node<'_, '_>) -> Result<HostId, ParseError> {
        let first = object.attribute("bridge_pci").and_then(|buses| buses.split('-').next());
        let Some(bus) = first.and_then(|first| first.replace('[', "").parse().ok()) else {
            return Err(self.xml.error(object, "a host bridge has no valid bridge_pci"));
        };
        let numa_node = if self.is_confined { numa::only_node_near(object) } else { None };
        let bridge =
            HostBridge { cpus: Fact::if_stated(numa::cpus_near(object)), numa_node, merged: false };
        self.snapshot.host_bridges.insert(HostId::Bus(bus), bridge);
        Ok(HostId::Bus(bus))
    }

    fn add_function(
        &mut self,
        object: Node<'_, '_>,
        parent: Option<Parent>,
    ) -> Result<FunctionId, ParseError> {
        let Some(address) = object.attribute("pci_busid").and_then(|id| id.parse::<BusId>().ok())
        else {
            return Err(self.xml.error(object, "a PCI device has no valid pci_busid"));
        };
        let (id, mut function) = (FunctionId::Address(address), identify(object));
        // lstopo's filters can drop bridges. A device on another bus than its host bridge must have
        // had bridges above it, so its parent is unknown.
        let parent = match parent {
            Some(Parent::Host(host)) if host != HostId::Bus(address.bus) => None,
            parent => parent,
        };
        function.parent = Fact::if_stated(parent);
        if parent.is_none() {
            function.numa_node = Fact::if_stated(numa::node_near(object, &self.snapshot));
        }
        if function.is_gpu() {
            self.gpus.insert(id, Gpu { function: Fact::Known(id), ..Gpu::default() });
        }
        if self.snapshot.pci.insert(id, function).is_some() {
            return Err(self.xml.error(object, format!("{id} is listed twice")));
        }
        self.indexed.extend(xml::number(object, "gp_index").map(|index| (index, id)));
        for device in children(object, "object") {
            if device.attribute("type") == Some("OSDev") {
                self.add_os_device(device, id);
            }
        }
        Ok(id)
    }

    fn add_os_device(&mut self, device: Node<'_, '_>, function: FunctionId) {
        self.indexed.extend(xml::number(device, "gp_index").map(|index| (index, function)));
        let name = device.attribute("name").unwrap_or_default();
        // Up to format 2, OpenFabrics devices have type 3. From format 3 on they have bit 5, and
        // the value 3 is a memory card.
        let has_bits = self.xml.root().attribute("version").is_some_and(|version| version >= "3");
        let kind = xml::number(device, "osdev_type").unwrap_or(0);
        let is_rdma = if has_bits { kind & 32 > 0 } else { kind == 3 };
        let is_disk = name.strip_prefix("nvme").is_some_and(|rest| rest.contains('n'));
        if is_disk {
            self.disks.push(Disk { function, name: name.into() });
        } else if is_rdma {
            self.nics.push(Nic::new(function, Fact::Known(name.into())));
        } else if let Some(gpu) = self.gpus.get_mut(&function) {
            // OpenCL's devices can be listed under the wrong function, so their model names are
            // ignored.
            if let Some(number) = name.strip_prefix("nvml").and_then(|n| n.parse().ok()) {
                gpu.number = Fact::Known(number);
                gpu.uuid = text_info(device, "NVIDIAUUID");
                gpu.serial = text_info(device, "NVIDIASerial");
                gpu.name = text_info(device, "GPUModel");
            } else if name.starts_with("cuda") && gpu.name.known().is_none() {
                gpu.name = text_info(device, "GPUModel");
            }
        }
    }
}

/// `pci_type` is `0302 [10de:1db8] [10de:131d] a1`: class, ids, the subsystem's ids and revision.
fn identify(object: Node<'_, '_>) -> Function {
    let fields = object.attribute("pci_type").unwrap_or_default().split([' ', '[', ']', ':']);
    let mut numbers = fields.filter(|field| !field.is_empty()).map(build::hex);
    let mut function = Function::default();
    if let [Some(class), Some(vendor), Some(device)] = [(); 3].map(|()| numbers.next().flatten())
        && vendor.0 != 0
    {
        function.class = Fact::Known(parts::class(class));
        (function.vendor, function.device) = (Fact::Known(vendor), Fact::Known(device));
        if vendor == BROADCOM && function.is_bridge() {
            function.subsystem = numbers.flatten().next_tuple();
        }
    }
    if object.attribute("subtype") == Some("NVSwitch") {
        (function.vendor, function.class) = (Fact::Known(NVIDIA), Fact::Known(parts::OTHER_BRIDGE));
    } else if object.attribute("type") == Some("Bridge") {
        function.class = Fact::Known(build::BRIDGE);
    } else if function.is_gpu() {
        function.model = info(object, "PCIDevice").and_then(parts::model);
    }
    function
}

fn host(root: Node<'_, '_>) -> Host {
    let machine = children(root, "object").next().unwrap_or(root);
    // Format 3 moved these from the machine to the root.
    let of_system = |name: &str| info(machine, name).or(info(root, name));
    let package = root
        .descendants()
        .find(|info| info.attribute("name") == Some("CPUVendor"))
        .and_then(|info| info.parent());
    let of_cpu = |name: &str| info(package?, name);
    Host {
        name: Fact::if_stated(of_system("HostName").map(String::from)),
        kernel: Fact::if_stated(of_system("OSRelease").map(String::from)),
        cpus: Fact::if_stated(numa::cpus_near(machine)),
        cpu: Cpu {
            architecture: Fact::if_stated(of_system("Architecture").and_then(build::architecture)),
            vendor: Fact::if_stated(of_cpu("CPUVendor").map(String::from)),
            family: Fact::if_stated(
                of_cpu("CPUFamilyNumber").and_then(|number| number.parse().ok()),
            ),
            model: Fact::if_stated(of_cpu("CPUModelNumber").and_then(|number| number.parse().ok())),
        },
        ..Host::default()
    }
}

fn info<'a>(object: Node<'a, '_>, name: &str) -> Option<&'a str> {
    children(object, "info").find(|info| info.attribute("name") == Some(name))?.attribute("value")
}

fn text_info(object: Node<'_, '_>, name: &str) -> Fact<String> {
    Fact::if_stated(info(object, name).map(String::from))
}

/// A table of distances: its keys, and its values row by row. Both are split over many elements.
fn distances<'a>(root: Node<'a, '_>, name: &str) -> Option<(Vec<&'a str>, Vec<u32>)> {
    let table = root.children().find(|table| table.attribute("name") == Some(name))?;
    let words = |tag: &'static str| {
        children(table, tag).filter_map(|part| part.text()).flat_map(str::split_whitespace)
    };
    let keys: Vec<&str> = words("indexes").collect();
    let values: Vec<u32> =
        words("u64values").map(|word| word.parse().ok()).collect::<Option<_>>()?;
    (!keys.is_empty() && values.len() == keys.len().pow(2)).then_some((keys, values))
}
