//! The `peers` lines: what the drivers claim about each pair of GPUs.

use super::gpu::Gpu;
use super::line::{Line, Set, flag, list, number};

/// NVML's answers about peer access, with its numbers.
#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Ok = 0,
    Chipset = 1,
    Gpu = 2,
    Topology = 3,
    Regkey = 4,
    NotSupported = 5,
}

/// An ordered pair of GPUs.
pub struct Pair {
    pub status: Status,
    /// Whether CUDA claims peer access.
    pub access: bool,
    pub nvlink: bool,
    pub rank: i32,
    pub gbps: f64,
    pub enable_error: Option<u32>,
}

/// A `peers` line.
#[derive(Default)]
pub struct PeerRule {
    from: Set,
    to: Set,
    status: Option<Status>,
    access: Option<bool>,
    rank: Option<i32>,
    gbps: Option<f64>,
    enable_error: Option<u32>,
}

impl PeerRule {
    pub fn parse(line: &Line<'_>) -> Self {
        let mut rule = Self { from: list(line.word(1)), to: list(line.word(2)), ..Self::default() };
        for &(key, value) in &line.options {
            match (key, value) {
                ("status", "ok") => rule.status = Some(Status::Ok),
                ("status", "chipset") => rule.status = Some(Status::Chipset),
                ("status", "gpu") => rule.status = Some(Status::Gpu),
                ("status", "topology") => rule.status = Some(Status::Topology),
                ("status", "regkey") => rule.status = Some(Status::Regkey),
                ("status", "none") => rule.status = Some(Status::NotSupported),
                ("cuda", _) => rule.access = Some(flag(value)),
                ("rank", _) => rule.rank = Some(number(value)),
                ("gbps", _) => rule.gbps = Some(number(value)),
                ("enable-error", _) => rule.enable_error = Some(number(value)),
                _ => line.reject(key),
            }
        }
        rule
    }
}

impl Pair {
    pub fn new(from: &Gpu, to: &Gpu, rules: &[PeerRule]) -> Self {
        let fits =
            |rule: &&PeerRule| rule.from.contains(&from.number) && rule.to.contains(&to.number);
        let latest_first = || rules.iter().rev().filter(fits);
        let usual_status = if from.mig || to.mig { Status::NotSupported } else { Status::Ok };
        let status = latest_first().find_map(|rule| rule.status).unwrap_or(usual_status);
        let links = from.links_to(to);
        let usual_gbps = match links {
            0 => 20.0,
            _ => 0.85 * links as f64 * f64::from(from.link_mbps) / 1e3,
        };
        Self {
            status,
            access: latest_first().find_map(|rule| rule.access).unwrap_or(status == Status::Ok),
            nvlink: links > 0,
            rank: latest_first().find_map(|rule| rule.rank).unwrap_or(0),
            gbps: latest_first().find_map(|rule| rule.gbps).unwrap_or(usual_gbps),
            enable_error: latest_first().find_map(|rule| rule.enable_error),
        }
    }
}
