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
