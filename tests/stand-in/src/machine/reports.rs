//! What NVML reports of a GPU's make and health: the options of a `gpu` line that CUDA ignores.

use std::sync::atomic::{AtomicU32, Ordering};

use super::line::{Line, flag, hex, number};

#[derive(Default)]
pub struct Reports {
    /// The result of asking for its handle.
    pub attach_error: Option<u32>,
    pub health_mask: u32,
    /// Without one, it plays a driver that knows only version 2 of the fabric's struct.
    pub health_summary: Option<u8>,
    /// How often its fabric is still said to be in progress.
    pub registering: AtomicU32,
    /// It has a process that computes and draws.
    pub desktop: bool,
    /// It has an MPS server with so many clients.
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
    /// The result of every call about it.
    pub error: Option<u32>,
    pub uncorrected: u32,
    pub remapped: u32,
    /// With this, it retires pages in place of remapping rows.
    pub retired: Option<u32>,
    pub is_pending: bool,
    pub has_failed: bool,
    pub awaits_repair: bool,
    pub is_over_sram_threshold: bool,
    pub is_sram_denied: bool,
    /// Without this, it plays a driver that has no recovery action.
    pub recovery: Option<u32>,
    pub slowdown: u32,
    /// It is gone at the second reading.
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
