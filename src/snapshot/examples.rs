//! The machines that are built in. `tests/cli/examples.rs` makes the modelled ones.

use super::Snapshot;
use crate::Error;

/// Gives a name, a summary and the JSON.
macro_rules! example {
    ($name:literal, $summary:literal) => {
        ($name, $summary, include_str!(concat!("../../data/examples/", $name, ".json")))
    };
}

const EXAMPLES: [(&str, &str, &str); 6] = [
    example!(
        "seven-gpu-acs",
        "Seven GPUs on PCIe switches; CUDA claims peer access, but it is broken"
    ),
    example!("cube-mesh", "Eight V100 in an NVLink cube mesh, in a VM"),
    example!("two-io-hubs", "Four GPUs under two I/O hubs; no peer access across them"),
    example!("dual-gpu-board", "A dual-GPU board and a card of another model"),
    example!("nvswitch", "Eight H100 on NVSwitch, each with its own NIC"),
    example!("one-h200", "One H200 passed through to a VM, with bandwidth measurements"),
];

impl Snapshot {
    /// The name of each built-in machine, with a line about it.
    pub fn examples() -> impl Iterator<Item = (&'static str, &'static str)> {
        EXAMPLES.iter().map(|&(name, summary, _)| (name, summary))
    }

    /// A built-in machine. `topo examples` lists them, and says which are modelled.
    pub fn example(name: &str) -> Result<Self, Error> {
        let example = EXAMPLES.iter().find(|(own, ..)| own.eq_ignore_ascii_case(name));
        let (.., json) = example.ok_or_else(|| {
            let names = EXAMPLES.map(|(name, ..)| name).join(", ");
            Error::UnknownName(format!("there is no example {name:?}; the examples are {names}"))
        })?;
        Self::from_json(json)
    }
}
