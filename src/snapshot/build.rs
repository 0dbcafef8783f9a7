//! Pieces of a snapshot that several readers make.

use crate::snapshot::{
    Architecture, Bundle, Fact, Function, FunctionId, Hex, IdSet, LinkState, Origin, Parent,
    Remote, Snapshot, Source,
};

/// The class of a PCI bridge.
pub(crate) const BRIDGE: Hex = Hex(0x06_0400);
/// The class of a GPU without a display.
pub(crate) const GPU: Hex = Hex(0x03_0200);

pub(crate) fn blank(source: Source) -> Snapshot {
    Snapshot::blank(Origin::imported(source))
}

/// A number in hexadecimal, with or without `0x`.
pub(crate) fn hex(text: &str) -> Option<Hex> {
    u32::from_str_radix(text.trim_start_matches("0x"), 16).ok().map(Hex)
}

/// The CPUs of a mask in words of 32 bits, the highest first. hwloc leaves a word of zero empty.
pub(crate) fn cpu_mask(text: &str) -> Option<IdSet> {
    const MOST_WORDS: u32 = 2048;
    let mut cpus = Vec::new();
    for (word, index) in text.rsplit(',').zip(0..MOST_WORDS) {
        let Hex(bits) = if word.is_empty() { Hex(0) } else { hex(word)? };
        cpus.extend((0..32).filter(|bit| bits >> bit & 1 == 1).map(|bit| 32 * index + bit));
    }
    Some(cpus.into_iter().collect())
}

/// The architecture that `uname -m` or NCCL names.
pub(crate) fn architecture(name: &str) -> Option<Architecture> {
    match name {
        "x86_64" => Some(Architecture::X86),
        "aarch64" | "arm64" => Some(Architecture::Arm),
        "ppc64" | "ppc64le" => Some(Architecture::Power),
        _ => None,
    }
}

/// Adds a bridge that must be there, though the source does not name it.
pub(crate) fn add_bridge(snapshot: &mut Snapshot, parent: Parent) -> Parent {
    let id = FunctionId::Bridge(snapshot.pci.len() as u32);
    snapshot.pci.insert(id, Function { class: Fact::Known(BRIDGE), ..Function::below(parent) });
    Parent::Bridge(id)
}

/// The bundles of a source that counts a GPU's active links but does not number them. There are
/// none if that makes more links than a GPU can have.
pub(crate) fn counted_bundles(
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
