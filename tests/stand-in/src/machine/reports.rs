//! What NVML reports about a GPU's model and health: the options of a `gpu` line that CUDA ignores.

use std::sync::atomic::{AtomicU32, Ordering};

use super::line::{Line, flag, hex, number};

#[derive(Default)]
pub struct Reports {
    /// The result of asking for its handle.
    pub attach_error: Option<u32>,
    pub health_mask: u32,
    /// `None` simulates a driver that knows only version 2 of the fabric's struct.
    pub health_summary: Option<u8>,
    /// How many more readings report that the fabric's registration is in progress.
    pub registering: AtomicU32,
    /// Whether the GPU has a process that uses both compute and graphics.
    pub desktop: bool,
    /// The number of clients of the GPU's MPS server, if it has one.
    pub mps_clients: Option<u32>,
    pub c2c_links: Option<u32>,
    pub switch_links: Option<u32>,
    pub memory_mib: Option<u64>,
    pub pcie_replays: Counter,
    pub nvlink_replays: Counter,
    pub health: Health,
}

#[derive(Default)]
pub struct Health {
    /// The error that every call about the GPU's health returns.
    pub error: Option<u32>,
    pub uncorrected: u32,
    pub remapped: u32,
    /// If set, the GPU retires pages instead of remapping rows.
    pub retired: Option<u32>,
    pub is_pending: bool,
    pub has_failed: bool,
    pub awaits_repair: bool,
    pub is_over_sram_threshold: bool,
    pub is_sram_denied: bool,
    /// `None` simulates a driver that reports no recovery action.
    pub recovery: Option<u32>,
    pub slowdown: u32,
    /// Slowdown reasons that are reported only at the first reading.
    pub passing_slowdown: AtomicU32,
}

/// An error counter. It is written `START` or `START+STEP`, and rises by its step at each reading.
#[derive(Default)]
pub struct Counter {
    count: AtomicU32,
    step: u32,
}

impl Reports {
    pub fn read(&mut self, line: &Line<'_>, key: &str, value: &str) {
        match key {
            "attach-error" => self.attach_error = Some(number(value)),
            "health" => self.health_mask = hex(value),
            "summary" => self.health_summary = Some(number(value)),
            "registering" => self.registering = AtomicU32::new(number(value)),
            "desktop" => self.desktop = flag(value),
            "mps-clients" => self.mps_clients = Some(number(value)),
            "c2c-links" => self.c2c_links = Some(number(value)),
            "switch-links" => self.switch_links = Some(number(value)),
            "memory-mib" => self.memory_mib = Some(number(value)),
            "pcie-replays" => self.pcie_replays = Counter::parse(value),
            "nvlink-replays" => self.nvlink_replays = Counter::parse(value),
            "health-error" => self.health.error = Some(number(value)),
            "uncorrected" => self.health.uncorrected = number(value),
            "remapped" => self.health.remapped = number(value),
            "retired" => self.health.retired = Some(number(value)),
            "pending" => self.health.is_pending = flag(value),
            "remap-failed" => self.health.has_failed = flag(value),
            "repair" => self.health.awaits_repair = flag(value),
            "sram" if value == "denied" => self.health.is_sram_denied = true,
            "sram" => self.health.is_over_sram_threshold = flag(value),
            "recovery" => self.health.recovery = Some(number(value)),
            "slowdown" => self.health.slowdown = hex(value),
            "slowdown-once" => self.health.passing_slowdown = AtomicU32::new(hex(value)),
            _ => line.reject(key),
        }
    }

    pub fn memory_bytes(&self) -> u64 {
        self.memory_mib.unwrap_or(80 << 10) << 20
    }
}

impl Counter {
    fn parse(text: &str) -> Self {
        let (start, step) = text.split_once('+').unwrap_or((text, "0"));
        Self { count: AtomicU32::new(number(start)), step: number(step) }
    }

    pub fn read(&self) -> u32 {
        self.count.fetch_add(self.step, Ordering::Relaxed)
    }
}
