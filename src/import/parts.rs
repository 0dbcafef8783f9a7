//! Helpers that the readers share, in addition to those in `build`.

use std::collections::BTreeMap;
use std::iter;

use itertools::Itertools;

use super::build::GPU;
use crate::snapshot::{
    Fact, Function, FunctionId, Gpu, Hex, HostId, MAX_DEPTH, NVIDIA, Parent, Snapshot,
};
use crate::util::clean::unquoted;

/// The class of an NVSwitch.
pub(super) const OTHER_BRIDGE: Hex = Hex(0x06_8000);

/// A GPU of which nothing else is known.
pub(super) fn bare_gpu() -> Function {
    Function { vendor: Fact::Known(NVIDIA), class: Fact::Known(GPU), ..Function::default() }
}

/// Converts a PCI class without the programming interface byte into the form that sysfs uses.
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

/// Gives each host bridge with no known location the NUMA node of the first function below it that
/// has one.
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

/// Where each mention of some words starts.
pub(super) fn mentions<'a>(text: &'a str, words: &'a str) -> impl Iterator<Item = usize> + 'a {
    memchr::memmem::find_iter(text.as_bytes(), words)
}

/// What follows each mention of some words, up to the next mention or the end of the line.
pub(super) fn after<'a>(text: &'a str, words: &'a str) -> impl Iterator<Item = &'a str> {
    let bounds = mentions(text, words).chain([text.len()]).tuple_windows();
    bounds.map(|(start, end)| text[start + words.len()..end].lines().next().unwrap_or_default())
}

pub(super) fn after_words(line: &str, count: usize) -> &str {
    let mut rest = line.trim_start();
    for _ in 0..count {
        rest = rest.split_once([' ', '\t']).map_or("", |(_, rest)| rest.trim_start());
    }
    rest
}

/// The lines of a text, starting with the one that contains the byte `start`. The tool wrote that
/// byte at the start of a line, so any words before it are a log's prefix. The same number of words
/// is removed from every line.
pub(super) fn lines_from(text: &str, start: usize) -> impl Iterator<Item = &str> {
    let first = text[..start].rfind('\n').map_or(0, |end| end + 1);
    let margin = unquoted(&text[first..start]).split_whitespace().count();
    text[first..].lines().map(move |line| after_words(unquoted(line), margin))
}

impl Snapshot {
    /// Records that the text has more content, which was not read. The part that was read is
    /// complete, but a check of it must not pass.
    pub(super) fn leave_unread(&mut self, sentence: String) {
        self.origin.fragments.push(sentence.clone());
        self.warnings.push(sentence);
    }

    pub(crate) fn doubting(mut self, doubt: impl ToString) -> Self {
        self.origin.doubts.push(doubt.to_string());
        self
    }
}
