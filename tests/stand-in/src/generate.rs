//! Generates machine descriptions that are too many or too long to write by hand.

use std::ops::RangeInclusive;

/// A valid machine of two to eight GPUs, which depends only on the seed.
pub fn random_machine(seed: u64) -> String {
    let (mut dice, mut text) = (Dice(seed), Description::default());
    let (nodes, gpus) = (dice.roll(1..=3), dice.roll(2..=8));
    text.add_nodes(nodes, 4 * dice.roll(1..=6));
    let mut left = gpus;
    while left > 0 {
        text.add_root(text.roots / 2, text.roots % 2 * 0x80, dice.roll(0..=nodes - 1));
        let root_bus = text.bus;
        for slot in 1..=dice.roll(1..=3) {
            let share = dice.roll(0..=left.min(3));
            left -= share;
            text.add(1, (root_bus, slot, 0), "root-port");
            add_branch(&mut text, &mut dice, 2, share);
        }
    }
    match dice.roll(0..=3) {
        0 => text.line(format!("nvswitch 0-{} links={}", gpus - 1, 6 * dice.roll(1..=3))),
        1 => {
            for gpu in 1..gpus {
                text.line(format!(
                    "nvlink {} {gpu} links={}",
                    dice.roll(0..=gpu - 1),
                    dice.roll(1..=2)
                ));
            }
        }
        _ => {}
    }
    text.text
}

/// Adds the devices below one port, which include exactly `gpus` GPUs.
fn add_branch(text: &mut Description, dice: &mut Dice, depth: usize, gpus: usize) {
    let bus = text.next_bus();
    if gpus > 1 || (depth < 5 && dice.roll(0..=2) == 0) {
        text.add(depth, (bus, 0, 0), "upstream");
        let (inner, ports, mut left) = (text.next_bus(), dice.roll(2..=3), gpus);
        for port in 0..ports {
            // Deep in the tree the GPUs are spread evenly, so that the nesting ends.
            let fair = left.div_ceil(ports - port);
            let share = if depth < 4 { dice.roll(fair..=left) } else { fair };
            left -= share;
            text.add(depth + 1, (inner, port, 0), "downstream");
            add_branch(text, dice, depth + 2, share);
        }
    } else if dice.roll(0..=7) == 0 {
        text.add(depth, (bus, 0, 0), "pci-bridge");
        let below = text.next_bus();
        add_device(text, dice, depth + 1, below, gpus == 1);
    } else {
        add_device(text, dice, depth, bus, gpus == 1);
    }
}

fn add_device(text: &mut Description, dice: &mut Dice, depth: usize, bus: usize, is_gpu: bool) {
    let link = format!("max=gen{}x{}", dice.roll(3..=4), 4 << dice.roll(0..=2));
    if is_gpu {
        text.add(depth, (bus, 0, 0), &format!("gpu {link}"));
    } else if dice.roll(0..=2) == 0 {
        text.add(depth, (bus, 0, 0), &format!("nvme disk=nvme{} {link}", text.disks));
        text.disks += 1;
    } else {
        for function in 0..dice.roll(1..=2) {
            text.add(depth, (bus, 0, function), &format!("nic rdma=mlx5_{} {link}", text.nics));
            text.nics += 1;
        }
    }
}

/// A machine with two GPUs on each PCIe switch and 18 links from each GPU to NVSwitch. It also has
/// `other_functions` functions that are of no interest.
pub fn large_machine(gpus: usize, other_functions: usize) -> String {
    const ROOTS_PER_DOMAIN: usize = 16;
    const FUNCTIONS_PER_BUS: usize = 256;
    let add_root = |text: &mut Description| {
        let root = text.roots;
        text.add_root(root / ROOTS_PER_DOMAIN, root % ROOTS_PER_DOMAIN * 16, root % 2);
        text.bus
    };
    let mut text = Description::default();
    text.add_nodes(2, 32);
    for first in (0..gpus).step_by(2) {
        let (root, upper, inner) = (add_root(&mut text), text.next_bus(), text.next_bus());
        text.add(1, (root, 1, 0), "root-port");
        text.add(2, (upper, 0, 0), "upstream");
        for port in 0..(gpus - first).min(2) {
            text.add(3, (inner, port, 0), "downstream");
            let bus = text.next_bus();
            text.add(4, (bus, 0, 0), "gpu name=NVIDIA_H100_80GB_HBM3");
        }
    }
    for first in (0..other_functions).step_by(FUNCTIONS_PER_BUS) {
        let bus = add_root(&mut text);
        for n in 0..(other_functions - first).min(FUNCTIONS_PER_BUS) {
            text.add(1, (bus, n / 8, n % 8), "other");
        }
    }
    if let Some(last) = gpus.checked_sub(1) {
        text.line(format!("nvswitch 0-{last} links=18 address=none"));
    }
    text.text
}

/// A description being written, and the numbers that it has used up.
#[derive(Default)]
struct Description {
    text: String,
    domain: usize,
    bus: usize,
    roots: usize,
    nics: usize,
    disks: usize,
}

impl Description {
    fn line(&mut self, line: String) {
        self.text.extend([&line, "\n"]);
    }

    fn add_nodes(&mut self, nodes: usize, cpus_each: usize) {
        for node in 0..nodes {
            let cpus = format!("cpus={}-{}", node * cpus_each, (node + 1) * cpus_each - 1);
            self.line(format!("package {node} {cpus}\nnode {node} {cpus}"));
        }
    }

    fn add_root(&mut self, domain: usize, bus: usize, node: usize) {
        (self.domain, self.bus, self.roots) = (domain, bus, self.roots + 1);
        self.line(format!("root {domain:04x}:{bus:02x} node={node}"));
    }

    fn next_bus(&mut self) -> usize {
        self.bus += 1;
        self.bus
    }

    fn add(&mut self, depth: usize, (bus, device, function): (usize, usize, usize), what: &str) {
        let (indent, domain) = ("  ".repeat(depth), self.domain);
        self.line(format!("{indent}{domain:04x}:{bus:02x}:{device:02x}.{function} {what}"));
    }
}

/// The SplitMix64 generator.
struct Dice(u64);

impl Dice {
    fn roll(&mut self, range: RangeInclusive<usize>) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let x = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        range.start() + (x ^ x >> 31) as usize % (range.end() - range.start() + 1)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::machine::Machine;

    fn gpus_of_valid(description: &str) -> usize {
        let machine = Machine::parse(description);
        let functions = &machine.hardware.functions;
        let addresses = BTreeSet::from_iter(functions.iter().map(|function| function.address));
        assert_eq!(addresses.len(), functions.len(), "{description}");
        assert!(addresses.iter().all(|address| address.bus < 256), "{description}");
        machine.gpus.len()
    }

    #[test]
    fn generated_machines_are_valid() {
        assert!((0..1000).all(|seed| (2..=8).contains(&gpus_of_valid(&random_machine(seed)))));
        assert_eq!(gpus_of_valid(&large_machine(576, 5000)), 576);
    }
}
