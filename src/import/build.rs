//! Pieces of a snapshot that several readers make.

use std::collections::BTreeMap;
use std::iter;

use crate::snapshot::{
    Architecture, Bundle, Fact, Function, FunctionId, Gpu, Hex, HostId, IdSet, LinkState,
    MAX_DEPTH, NVIDIA, Origin, Parent, Remote, Snapshot, Source,
};

/// The class of a PCI bridge.
pub(super) const BRIDGE: Hex = Hex(0x06_0400);
/// The class of a GPU without a display.
pub(super) const GPU: Hex = Hex(0x03_0200);
/// The class of an NVSwitch.
pub(super) const OTHER_BRIDGE: Hex = Hex(0x06_8000);

pub(super) fn blank(source: Source) -> Snapshot {
    Snapshot::blank(Origin::imported(source))
}

/// A number in hexadecimal, with or without `0x`.
pub(super) fn hex(text: &str) -> Option<Hex> {
    u32::from_str_radix(text.trim_start_matches("0x"), 16).ok().map(Hex)
}

/// The CPUs of a mask in words of 32 bits, the highest first. hwloc leaves a word of zero empty.
pub(super) fn cpu_mask(text: &str) -> Option<IdSet> {
    const MOST_WORDS: u32 = 2048;
    let mut cpus = Vec::new();
    for (word, index) in text.rsplit(',').zip(0..MOST_WORDS) {
        let Hex(bits) = if word.is_empty() { Hex(0) } else { hex(word)? };
        cpus.extend((0..32).filter(|bit| bits >> bit & 1 == 1).map(|bit| 32 * index + bit));
    }
    Some(cpus.into_iter().collect())
}

/// The architecture that `uname -m` or NCCL names.
pub(super) fn architecture(name: &str) -> Option<Architecture> {
    match name {
        "x86_64" => Some(Architecture::X86),
        "aarch64" | "arm64" => Some(Architecture::Arm),
        "ppc64" | "ppc64le" => Some(Architecture::Power),
        _ => None,
    }
}

/// A GPU of which nothing else is known.
pub(super) fn bare_gpu() -> Function {
    Function { vendor: Fact::Known(NVIDIA), class: Fact::Known(GPU), ..Function::default() }
}

/// Adds a bridge that must be there, though the source does not name it.
pub(super) fn add_bridge(snapshot: &mut Snapshot, parent: Parent) -> Parent {
    let id = FunctionId::Bridge(snapshot.pci.len() as u32);
    snapshot.pci.insert(id, Function { class: Fact::Known(BRIDGE), ..Function::below(parent) });
    Parent::Bridge(id)
}

/// The bundles of a source that counts a GPU's active links but does not number them. There are
/// none if that makes more links than a GPU can have.
pub(super) fn counted_bundles(
    ends: impl IntoIterator<Item = (u32, Remote, Option<FunctionId>)>,
) -> Option<Vec<Bundle>> {
    let (mut bundles, mut next) = (Vec::new(), 0u32);
    for (count, remote, address) in ends.into_iter().filter(|end| end.0 > 0) {
        let end = next.checked_add(count).filter(|&end| end <= Bundle::MAX_LINKS)?;
        let links = (next..end).collect();
        bundles.push(Bundle { links, state: LinkState::Up, remote, address });
        next = end;
    }
    Some(bundles)
}

/// A class as sysfs has it, from one without the programming interface.
pub(super) fn class(Hex(subclass): Hex) -> Hex {
    Hex((subclass & 0xffff) << 8)
}

/// The product in a name of the PCI database, such as `GA102GL [RTX A6000] [10de:2230]`.
pub(super) fn model(name: &str) -> Option<String> {
    let product = name.split("(prog-if").next()?.split_once('[')?.1.split_once(']')?.0;
    (!product.contains(':')).then(|| product.into())
}

/// A GPU that is known by its number alone.
pub(super) fn numbered_gpu(number: u32) -> Gpu {
    let function = Fact::Known(FunctionId::Gpu(number));
    Gpu { function, number: Fact::Known(number), ..Gpu::default() }
}

/// The host bridge above a function.
pub(super) fn host_of(snapshot: &Snapshot, id: FunctionId) -> Option<HostId> {
    let parent_of = |id: FunctionId| snapshot.pci.get(&id)?.parent.get();
    let parents = iter::successors(parent_of(id), |parent| parent_of(parent.bridge()?));
    match parents.take(MAX_DEPTH + 1).last()? {
        Parent::Host(host) => Some(host),
        Parent::Bridge(_) => None,
    }
}

/// Gives each host bridge that lacks a place the NUMA node of the first function below it that has
/// one.
pub(super) fn place_host_bridges(snapshot: &mut Snapshot) {
    let mut nodes = BTreeMap::new();
    for (&id, function) in &snapshot.pci {
        if let Some(node) = function.numa_node.get()
            && let Some(host) = host_of(snapshot, id)
        {
            nodes.entry(host).or_insert(node);
        }
    }
    for (host, bridge) in &mut snapshot.host_bridges {
        if bridge.numa_node.is_none() && bridge.cpus.known().is_none() {
            bridge.numa_node = nodes.get(host).copied();
        }
    }
}
