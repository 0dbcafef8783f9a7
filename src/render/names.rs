//! What the parts of a machine are called, for people and for programs.

use crate::snapshot::{Function, FunctionId, Hex, HostId, IdSet, UNNUMBERED_NODES};
use crate::topology::{Device, Node, Topology};

/// A node's key in JSON and DOT.
pub(super) fn id(node: Node) -> String {
    match node {
        Node::Interconnect => "interconnect".into(),
        Node::Numa(id @ UNNUMBERED_NODES..) => format!("unnumbered{}", id - UNNUMBERED_NODES),
        Node::Numa(id) => format!("node{id}"),
        Node::HostBridge(bus) => bus.to_string(),
        Node::Switch(id) | Node::Endpoint(id) => id.to_string(),
        Node::Fabric(clique) => clique.map_or("fabric".into(), |clique| format!("fabric{clique}")),
    }
}

/// A node's name for people.
pub(super) fn name(node: Node) -> String {
    match node {
        Node::Interconnect => "CPU interconnect".into(),
        Node::Numa(UNNUMBERED_NODES..) => "NUMA node ?".into(),
        Node::Numa(id) => format!("NUMA node {id}"),
        Node::HostBridge(HostId::Unnamed(_)) => "host bridge".into(),
        Node::Switch(FunctionId::Bridge(_)) => "switch".into(),
        Node::HostBridge(bus) => format!("host bridge {bus}"),
        Node::Switch(id) => format!("switch {id}"),
        Node::Endpoint(id) => id.to_string(),
        Node::Fabric(_) => "NVSwitch".into(),
    }
}

/// A node's address, if it has one.
pub(super) fn address(node: Node) -> Option<String> {
    match node {
        Node::HostBridge(HostId::Bus(bus)) => Some(bus.to_string()),
        _ => Some(node.function()?.address()?.to_string()),
    }
}

/// The text that replaces switches that are not drawn.
pub(super) fn via_switches(count: usize) -> Option<String> {
    match count {
        0 => None,
        1 => Some("via a switch".into()),
        _ => Some(format!("via {count} switches")),
    }
}

/// Describes a PCI function that has no row in any matrix, by its class and its ids.
pub(super) fn function_kind(function: &Function) -> String {
    let kind = match function.subclass().unwrap_or(0) {
        _ if function.is_gpu() && function.has_nvidia_driver() => "hidden GPU",
        _ if function.is_gpu() => "GPU without the nvidia driver",
        _ if function.is_nvswitch() => "NVSwitch",
        0x0100..=0x01ff => "storage",
        0x0200..=0x02ff => "network",
        0x0300..=0x03ff => "display",
        0x0400..=0x04ff => "multimedia",
        0x0604 => "empty port",
        0x0600..=0x06ff => "bridge",
        _ => "other",
    };
    let ids = function.vendor.get().zip(function.device.get());
    ids.map_or(kind.into(), |(Hex(vendor), Hex(device))| {
        format!("{kind} {vendor:04x}:{device:04x}")
    })
}

/// Says which of some NICs have no port up, if any.
pub(super) fn ports_down(topology: &Topology<'_>, devices: &[&Device]) -> Option<String> {
    let down = devices.iter().filter(|device| topology.is_down(device));
    let down: IdSet = down.map(|nic| nic.number as u32).collect();
    match down.iter().count() {
        0 => None,
        count if count == devices.len() => Some("port down".into()),
        _ => Some(format!("NIC{down} down")),
    }
}
