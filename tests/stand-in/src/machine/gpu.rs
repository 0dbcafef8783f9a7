//! What the drivers know about one GPU: the `gpu` lines, and its NVLinks.

use std::collections::BTreeMap;
use std::iter;
use std::sync::atomic::AtomicU32;

use super::Reports;
use super::line::{Line, Set, flag, list, number};

#[derive(Default)]
pub struct Gpu {
    pub number: usize,
    /// An index into the hardware's functions.
    pub function: usize,
    pub lost: Option<Lost>,
    /// NVML calls that start with this never return.
    pub hang: Option<String>,
    pub mig: bool,
    pub processes: u32,
    pub used_mib: u64,
    pub numa_id: Option<u32>,
    pub board: Option<u32>,
    pub reports: Reports,
    pub clique: Option<u32>,
    pub cluster: u128,
    /// The fabric's state and status.
    pub fabric: Option<(u8, u32)>,
    pub link_mbps: u32,
    pub open_error: Option<u32>,
    pub alloc_error: Option<u32>,
    pub module_error: Option<u32>,
    pub l2_mib: i32,
    pub host_gbps: f64,
    pub together_gbps: Option<f64>,
    /// How many of its next transfers to a peer get a tenth of their rate.
    pub disturbed: AtomicU32,
    /// Its PCIe links stay slow under load.
    pub stuck: bool,
    /// Its PCIe link is at full speed only while data moves.
    pub dozes: bool,
    pub exclusive: bool,
    pub address_error: Option<u32>,
    pub cache_error: Option<u32>,
    /// The number of NVLinks to each remote end.
    pub bundles: BTreeMap<Remote, usize>,
    slots: usize,
    down: Set,
    asleep: Set,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lost {
    Wholly,
    /// The GPU is lost, but NVML still gives its handle and its PCI address.
    Late,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remote {
    Gpu(usize),
    Switch { has_address: bool },
    Cpu,
}

#[derive(Clone, Copy)]
pub enum Link {
    Down,
    Up(Remote),
    Asleep(Remote),
}

impl Gpu {
    pub fn new(number: usize, function: usize, device: u32) -> Self {
        let is_blackwell = matches!(device >> 8, 0x29..=0x2e | 0x30 | 0x31);
        let link_mbps = if is_blackwell { 50_000 } else { 25_000 };
        Self { number, function, link_mbps, l2_mib: 4, host_gbps: 25.0, ..Self::default() }
    }

    pub fn read(&mut self, line: &Line<'_>) {
        for &(key, value) in &line.options {
            match key {
                "lost" if value == "late" => self.lost = Some(Lost::Late),
                "lost" => self.lost = flag(value).then_some(Lost::Wholly),
                "hang" => self.hang = Some(value.into()),
                "mig" => self.mig = flag(value),
                "processes" => self.processes = number(value),
                "used-mib" => self.used_mib = number(value),
                "numa-id" => self.numa_id = Some(number(value)),
                "board" => self.board = Some(number(value)),
                "clique" => self.clique = Some(number(value)),
                "cluster" => self.cluster = number(value),
                "fabric" => {
                    let (state, status) =
                        value.split_once(':').unwrap_or_else(|| line.reject(value));
                    self.fabric = Some((number(state), number(status)));
                }
                "slots" => self.slots = number(value),
                "down" => self.down = list(value),
                "asleep" => self.asleep = list(value),
                "link-mbps" => self.link_mbps = number(value),
                "open-error" => self.open_error = Some(number(value)),
                "alloc-error" => self.alloc_error = Some(number(value)),
                "module-error" => self.module_error = Some(number(value)),
                "l2-mib" => self.l2_mib = number(value),
                "host-gbps" => self.host_gbps = number(value),
                "together-gbps" => self.together_gbps = Some(number(value)),
                "disturbed" => self.disturbed = AtomicU32::new(number(value)),
                "dozes" => self.dozes = flag(value),
                "exclusive" => self.exclusive = flag(value),
                "address-error" => self.address_error = Some(number(value)),
                "cache-error" => self.cache_error = Some(number(value)),
                "stuck" => self.stuck = flag(value),
                _ => self.reports.read(line, key, value),
            }
        }
    }

    /// What each slot holds. The links fill the last slots, and an empty one is down.
    pub fn links(&self) -> impl Iterator<Item = Link> {
        let empty = self.slots.saturating_sub(self.bundles.values().sum());
        let wired = self.bundles.iter().flat_map(|(&end, &count)| iter::repeat_n(Some(end), count));
        iter::repeat_n(None, empty).chain(wired).enumerate().map(|(slot, end)| match end {
            Some(_) if self.down.contains(&slot) => Link::Down,
            Some(end) if self.asleep.contains(&slot) => Link::Asleep(end),
            Some(end) => Link::Up(end),
            None => Link::Down,
        })
    }

    /// How many NVLinks can carry traffic to a peer.
    pub fn links_to(&self, peer: &Self) -> usize {
        let to_switches = |gpu: &Self| {
            gpu.working_ends().filter(|end| matches!(end, Remote::Switch { .. })).count()
        };
        let direct = self.working_ends().filter(|&end| end == Remote::Gpu(peer.number)).count();
        let switched = to_switches(self).min(to_switches(peer));
        direct + if self.clique == peer.clique { switched } else { 0 }
    }

    fn working_ends(&self) -> impl Iterator<Item = Remote> {
        self.links().filter_map(Link::remote)
    }

    /// The first eight digits already differ between GPUs, so a prefix can select one.
    pub fn uuid(&self) -> String {
        let head = (self.number as u32 + 1).wrapping_mul(0x9e37_79b1);
        format!("GPU-{head:08x}-57a9-4d1e-8000-{:012x}", self.number)
    }

    pub fn serial(&self) -> String {
        format!("165000{:07}", self.number + 1)
    }
}

impl Link {
    pub fn remote(self) -> Option<Remote> {
        match self {
            Self::Up(remote) | Self::Asleep(remote) => Some(remote),
            Self::Down => None,
        }
    }
}
