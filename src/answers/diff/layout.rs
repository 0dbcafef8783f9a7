//! Where each GPU and NIC sits, which is how its counterpart in another machine is found.

use itertools::Itertools;

use crate::snapshot::{FunctionId, HostId, Label};
use crate::topology::{Device, DeviceKind, Node, Topology};

#[derive(Clone, Default)]
pub(super) struct Layout {
    /// The GPUs, then the NICs.
    pub(super) places: Vec<PlacedDevice>,
    /// For each GPU, its connection to each later place. Connections between NICs would only add
    /// noise.
    connections: Vec<Vec<Connection>>,
    /// The host bridges of a machine whose slots are physical; otherwise none.
    hosts: Vec<HostId>,
}

#[derive(Clone)]
pub(super) struct PlacedDevice {
    pub(super) id: FunctionId,
    pub(super) is_gpu: bool,
    /// Its position among the places of its kind.
    pub(super) position: usize,
    pub(super) host: Option<HostId>,
    /// The functions from the host bridge down to it.
    pub(super) chain: Vec<FunctionId>,
    /// What distinguishes it from similar devices: its NUMA node, its PCI id and its link's width.
    pub(super) traits: [Option<u32>; 3],
}

/// How two devices are connected, as far as that is known.
#[derive(Clone, Copy, Default)]
pub(super) struct Connection {
    pub(super) pcie: Option<Label>,
    pub(super) nvlinks: Option<u32>,
}

impl Layout {
    /// The devices must be those of [`devices`].
    pub(super) fn new(topology: &Topology<'_>, devices: &[Device]) -> Self {
        let gpus = devices.partition_point(Device::is_gpu);
        let positions = (0..gpus).chain(0..);
        let places = devices
            .iter()
            .zip(positions)
            .map(|(own, position)| PlacedDevice::new(topology, own, position));
        let knows_nvlink = topology.knows_nvlink();
        let connection = |gpu: &Device, other: &Device| {
            let both_listed = topology.gpu(gpu).is_some() && topology.gpu(other).is_some();
            let label = if knows_nvlink && both_listed { topology.label(gpu, other) } else { None };
            Connection { pcie: topology.pcie_label(gpu, other), nvlinks: label.map(Label::nvlinks) }
        };
        let row = |n: usize| {
            devices[n + 1..].iter().map(|other| connection(&devices[n], other)).collect()
        };
        let mut hosts = topology.snapshot.host_bridges.keys().copied().collect_vec();
        if topology.is_virtual() || hosts.iter().any(|host| matches!(host, HostId::Unnamed(_))) {
            hosts.clear();
        }
        Self { places: places.collect(), connections: (0..gpus).map(row).collect(), hosts }
    }

    /// The connection between two different places.
    pub(super) fn connection(&self, a: usize, b: usize) -> Connection {
        let (first, second) = (a.min(b), a.max(b));
        self.connections.get(first).map(|row| row[second - first - 1]).unwrap_or_default()
    }

    /// Whether both machines have the same mainboard layout, so that their slots correspond.
    pub(super) fn shares_board(&self, other: &Self) -> bool {
        !self.hosts.is_empty() && self.hosts == other.hosts
    }

    /// What machines of one model have in common, whatever their addresses.
    pub(super) fn shape(&self) -> Vec<(bool, usize)> {
        self.places.iter().map(|place| (place.is_gpu, place.chain.len())).sorted().collect()
    }
}

impl PlacedDevice {
    fn new(topology: &Topology<'_>, device: &Device, position: usize) -> Self {
        let hops = topology.hops_above(device.id);
        let host = topology.host_bridge_of(device).and_then(|part| match part.node {
            Node::HostBridge(id) => Some(id),
            _ => None,
        });
        let pci_id = topology.pci(device.id).device.get();
        let width = hops.last().and_then(|hop| hop.link()).map(|link| link.width.into());
        Self {
            id: device.id,
            is_gpu: device.is_gpu(),
            position,
            host,
            chain: hops.iter().flat_map(|hop| [hop.port, Some(hop.function)]).flatten().collect(),
            traits: [topology.numa_node_of(device).get(), pci_id.map(|id| id.0), width],
        }
    }

    /// Whether the same ports lead to both from their host bridges, if that is known. Bus numbers
    /// are handed out at boot, and shift when a card is absent; device and function numbers stay.
    pub(super) fn has_path_of(&self, other: &Self) -> Option<bool> {
        let is_known = |place: &Self| {
            place.host.is_some() && place.chain.iter().all(|id| id.address().is_some())
        };
        let step = |id: &FunctionId| id.address().map(|id| (id.device, id.function));
        (is_known(self) && is_known(other))
            .then(|| self.chain.iter().map(step).eq(other.chain.iter().map(step)))
    }
}

/// The GPUs by id, also those that NVML does not list, and then one NIC for each function.
pub(super) fn devices(topology: &Topology<'_>) -> Vec<Device> {
    let unlisted = topology.gpus_on_bus().enumerate().map(|(n, id)| Device {
        kind: DeviceKind::Gpu,
        // No listed GPU has such a number, and it is never shown.
        number: usize::MAX - n,
        id,
        description: None,
        uuid: None,
        is_numbered: false,
        in_smi: false,
    });
    let gpus = topology.gpus().iter().cloned().chain(unlisted).sorted_by_key(|gpu| gpu.id);
    let devices = gpus.chain(topology.nics().cloned()).unique_by(|device| device.id);
    devices.filter(|device| device.bus_id().is_some() || topology.is_placed(device)).collect()
}
