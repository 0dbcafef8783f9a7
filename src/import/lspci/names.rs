//! Identifies a function from its description in `lspci`, with or without `-n` or `-nn`.

use crate::import::{build, parts};
use crate::snapshot::{BROADCOM, Fact, Function, Hex, NVIDIA};

/// The PCI classes that matter here. Any other class name is only checked to look like a name.
const CLASSES: [(&str, u32); 14] = [
    ("Non-Volatile memory controller", 0x0108),
    ("Ethernet controller", 0x0200),
    ("Infiniband controller", 0x0207),
    ("VGA compatible controller", 0x0300),
    ("3D controller", 0x0302),
    ("Display controller", 0x0380),
    ("Audio device", 0x0403),
    ("Host bridge", 0x0600),
    ("ISA bridge", 0x0601),
    ("PCI bridge", 0x0604),
    ("Bridge", 0x0680),
    ("USB controller", 0x0c03),
    ("InfiniBand", 0x0c06),
    ("Serial bus controller", 0x0c80),
];

const VENDORS: [(&str, u32); 8] = [
    ("nvidia", NVIDIA.0),
    ("mellanox", 0x15b3),
    ("amazon.com", 0x1d0f),
    ("intel", 0x8086),
    ("advanced micro devices, inc. [amd]", 0x1022),
    ("broadcom / lsi", BROADCOM.0),
    ("plx", 0x10b5),
    ("aspeed", 0x1a03),
];

/// The words after an address in a list: `3D controller [0302]: NVIDIA Corporation GH100
/// [10de:2330]`.
pub(super) fn listed(text: &str) -> Option<Function> {
    let (class, device) = text.split_once(": ")?;
    let number =
        class.strip_suffix(']').unwrap_or(class).rsplit([' ', '[']).next().and_then(four_digits);
    let named = CLASSES.iter().find(|(name, _)| *name == class).map(|&(_, number)| Hex(number));
    let class_id = number.or(named);
    let is_name = class.len() < 50 && class.starts_with(|c: char| c.is_ascii_uppercase());
    if class_id.is_none() && !is_name {
        return None;
    }
    let mut function =
        Function { class: Fact::if_stated(class_id.map(parts::class)), ..ids(device) };
    if function.is_gpu() {
        function.model = parts::model(device);
    }
    Some(function)
}

/// Parses the description at a leaf of a tree. It has no class, so the class is inferred from the
/// name.
pub(super) fn leaf(text: &str, is_first_function: bool) -> Function {
    const NVSWITCHES: [u32; 3] = [0x1ac2, 0x1af1, 0x22a3];
    const NO_GPU: [&str; 9] =
        ["audio", "usb", "ucsi", "bridge", "controller", "root", "mcp", "ck804", "port"];
    let (mut function, name) = (ids(text), text.to_ascii_lowercase());
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    if function.vendor.get() == Some(NVIDIA) {
        if has(&["nvswitch"]) || function.device.get().is_some_and(|id| NVSWITCHES.contains(&id.0))
        {
            function.class = Fact::Known(parts::OTHER_BRIDGE);
        } else if is_first_function && !has(&NO_GPU) {
            function.class = Fact::Known(build::GPU);
            function.model = parts::model(text);
        }
    } else if has(&["connectx", "elastic fabric"]) && !has(&["bridge", "management", "dma"]) {
        function.class = Fact::Known(Hex(0x02_0000));
    }
    function
}

/// `NVIDIA Corporation GH100 [10de:2330]`, `NVIDIA Corporation Device 2330`, or `10de:2330`.
pub(super) fn ids(text: &str) -> Function {
    let words = || text.split([' ', '[', ']']);
    let pair = |word: &str| {
        let (vendor, device) = word.split_once(':')?;
        four_digits(vendor).zip(four_digits(device))
    };
    let (vendor, device) = match words().find_map(pair) {
        Some((vendor, device)) => (Some(vendor), Some(device)),
        None => {
            let name = text.to_ascii_lowercase();
            let vendor = VENDORS.iter().find(|(start, _)| name.starts_with(start));
            let unnamed = words().skip_while(|&word| word != "Device").nth(1).and_then(four_digits);
            let efa = name.contains("elastic fabric").then_some(Hex(0xefa0));
            (vendor.map(|&(_, id)| Hex(id)), unnamed.or(efa))
        }
    };
    Function {
        vendor: Fact::if_stated(vendor),
        device: Fact::if_stated(device),
        ..Function::default()
    }
}

fn four_digits(word: &str) -> Option<Hex> {
    if word.len() == 4 { build::hex(word) } else { None }
}
