//! The machines that are built in. `tests/cli/examples.rs` makes the modelled ones.

use super::Snapshot;
use crate::Error;

struct Example {
    name: &'static str,
    summary: &'static str,
    json: &'static str,
}

macro_rules! example {
    ($name:literal, $summary:literal) => {
        Example {
            name: $name,
            summary: $summary,
            json: include_str!(concat!("../../data/examples/", $name, ".json")),
        }
    };
}

const EXAMPLES: [Example; 6] = [
    example!("seven-gpu-acs", "Seven GPUs on PCIe switches; peer access is claimed and broken"),
    example!("cube-mesh", "Eight V100 in an NVLink cube mesh, in a VM"),
    example!("two-io-hubs", "Four GPUs under two I/O hubs; no peer access across them"),
    example!("dual-gpu-board", "A dual-GPU board and a card of another model"),
    example!("nvswitch", "Eight H100 on NVSwitch, each with its own NIC"),
    example!("one-h200", "One H200 passed to a VM, with its bandwidth"),
];

impl Snapshot {
    /// The name of each built-in machine, with a line about it.
    pub fn examples() -> impl Iterator<Item = (&'static str, &'static str)> {
        EXAMPLES.iter().map(|example| (example.name, example.summary))
    }

    /// A built-in machine. `topo examples` lists them, and says which are modelled.
    pub fn example(name: &str) -> Result<Self, Error> {
        let example = EXAMPLES.iter().find(|example| example.name.eq_ignore_ascii_case(name));
        let example = example.ok_or_else(|| {
            let names = EXAMPLES.map(|example| example.name).join(", ");
            Error::UnknownName(format!("there is no example {name:?}; there are {names}"))
        })?;
        Self::from_json(example.json)
    }
}
