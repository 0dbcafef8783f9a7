//! The part of a description that Linux would show: CPUs, NUMA nodes and the PCI tree.

use std::collections::BTreeMap;
use std::fmt;

use super::line::{Line, Set, hex, list, number};

#[derive(Default)]
pub struct Hardware {
    pub packages: BTreeMap<usize, Set>,
    pub nodes: BTreeMap<usize, Node>,
    settings: BTreeMap<String, String>,
    /// In the order described, so each bridge is followed by everything below it.
    pub functions: Vec<Function>,
    /// The folder and the node of the latest `root` line.
    root: (String, Option<usize>),
}

pub struct Node {
    pub cpus: Set,
    pub has_memory: bool,
    pub near: Option<usize>,
}

pub struct Function {
    pub address: Address,
    pub kind: String,
    /// An index into [`Hardware::functions`].
    pub parent: Option<usize>,
    pub depth: usize,
    /// The function's folder, relative to the sysroot.
    pub path: String,
    pub node: Option<usize>,
    pub class: u32,
    pub vendor: u32,
    pub device: u32,
    /// The PCIe port type. Conventional PCI has none.
    pub port: Option<u32>,
    pub driver: Option<String>,
    pub max: PcieLink,
    pub link: PcieLink,
    options: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub domain: u32,
    pub bus: u32,
    pub device: u32,
    pub function: u32,
}

#[derive(Clone, Copy)]
pub struct PcieLink {
    pub generation: u32,
    pub width: u32,
}

impl Hardware {
    pub fn read(&mut self, line: &Line<'_>) {
        let cpus = || list(line.option("cpus").unwrap_or_default());
        match line.word(0) {
            "package" => {
                self.packages.insert(number(line.word(1)), cpus());
            }
            "node" => {
                let has_memory = line.option("memory") != Some("0");
                let node = Node { cpus: cpus(), has_memory, near: line.option("near").map(number) };
                self.nodes.insert(number(line.word(1)), node);
            }
            "set" => self.settings.extend(owned_options(line)),
            "root" => {
                let under = line.option("under").map(|path| format!("{path}/")).unwrap_or_default();
                self.root =
                    (format!("sys/devices/{under}pci{}", line.word(1)), node_of(line, None));
            }
            word if word.contains(':') => self.functions.push(self.function(line)),
            word => line.reject(word),
        }
    }

    fn function(&self, line: &Line<'_>) -> Function {
        let (address, kind, depth) = (Address::parse(line.word(0)), line.word(1), line.depth());
        let (class, id, port, driver) = match kind {
            "host" => (0x06_0000, "8086:09a2", None, "none"),
            "root-port" => (0x06_0400, "8086:347a", Some(4), "pcieport"),
            "upstream" => (0x06_0400, "1000:c010", Some(5), "pcieport"),
            "downstream" => (0x06_0400, "1000:c010", Some(6), "pcieport"),
            "pci-bridge" => (0x06_0400, "1b36:0001", None, "none"),
            "gpu" => (0x03_0200, "10de:2330", Some(0), "nvidia"),
            "vga" => (0x03_0000, "1a03:2000", Some(0), "ast"),
            "audio" => (0x04_0300, "10de:22ba", Some(0), "snd_hda_intel"),
            "nvswitch" => (0x06_8000, "10de:22a3", Some(0), "nvidia-nvswitch"),
            "nic" => (0x02_0700, "15b3:1021", Some(0), "mlx5_core"),
            "nvme" => (0x01_0802, "144d:a80a", Some(0), "nvme"),
            "other" => (0x08_8000, "8086:09a4", Some(0), "none"),
            _ => line.reject(kind),
        };
        let id = line.option("id").unwrap_or(id);
        let (vendor, device) = id.split_once(':').unwrap_or_else(|| line.reject(id));
        let parent = (depth > 1).then(|| {
            let above = self.functions.iter().rposition(|function| function.depth < depth);
            above.unwrap_or_else(|| line.reject("the indent"))
        });
        let (folder, node) = match parent.map(|index| &self.functions[index]) {
            Some(bridge) => (&bridge.path, bridge.node),
            None => (&self.root.0, self.root.1),
        };
        let max = PcieLink::parse(line.option("max").unwrap_or("gen4x16"));
        let driver = line.option("driver").unwrap_or(driver);
        Function {
            address,
            kind: kind.into(),
            parent,
            depth,
            path: format!("{folder}/{address}"),
            node: node_of(line, node),
            class: line.option("class").map_or(class, hex),
            vendor: hex(vendor),
            device: hex(device),
            port,
            driver: (driver != "none").then(|| driver.into()),
            max,
            link: line.option("link").map_or(max, PcieLink::parse),
            options: owned_options(line).collect(),
        }
    }

    pub fn setting(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str)
    }

    pub fn cpus(&self) -> Set {
        self.packages.values().flatten().copied().collect()
    }

    pub fn parent(&self, function: &Function) -> Option<&Function> {
        function.parent.map(|index| &self.functions[index])
    }
}

fn owned_options(line: &Line<'_>) -> impl Iterator<Item = (String, String)> {
    line.options.iter().map(|&(key, value)| (key.into(), value.into()))
}

/// `node=-1` means that the node is unknown.
fn node_of(line: &Line<'_>, inherited: Option<usize>) -> Option<usize> {
    line.option("node").map_or(inherited, |node| number::<isize>(node).try_into().ok())
}

impl Function {
    pub fn option(&self, key: &str) -> Option<&str> {
        self.options.get(key).map(String::as_str)
    }

    pub fn is_bound_gpu(&self) -> bool {
        self.driver.as_deref() == Some("nvidia")
    }

    /// Whether it is the upper end of a PCIe link.
    pub fn faces_down(&self) -> bool {
        matches!(self.kind.as_str(), "root-port" | "downstream")
    }

    pub fn model(&self) -> String {
        self.option("name").unwrap_or("NVIDIA_GPU").replace('_', " ")
    }
}

impl Address {
    fn parse(text: &str) -> Self {
        match text.split([':', '.']).map(hex).collect::<Vec<_>>()[..] {
            [domain, bus, device, function] => Self { domain, bus, device, function },
            _ => panic!("{text:?} is not a PCI address"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, device, function } = self;
        write!(f, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

impl PcieLink {
    fn parse(text: &str) -> Self {
        let parts = text.strip_prefix("gen").and_then(|rest| rest.split_once('x'));
        let (generation, width) = parts.unwrap_or_else(|| panic!("{text:?} is not like gen4x16"));
        Self { generation: number(generation), width: number(width) }
    }

    /// The speed in the format of sysfs.
    pub fn speed(self) -> String {
        let rate = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0][self.generation as usize - 1];
        format!("{rate:.1} GT/s PCIe")
    }
}
