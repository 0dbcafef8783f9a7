//! NCCL's own estimates of the GB/s of each kind of link, by which it compares paths. They are not
//! measurements.

use crate::snapshot::{Architecture, Cpu, Fact, Function};

/// Gen3 x16, which NCCL assumes for a link that reports no speed or width.
pub(super) const ASSUMED_PCIE: f64 = 12.0;
/// NCCL's lowest estimate for the link between NUMA nodes.
pub(super) const SLOWEST_INTERCONNECT: f64 = 6.0;

pub(super) const INTEL: &str = "GenuineIntel";
pub(super) const AMD: &str = "AuthenticAMD";

/// The GB/s of a function's link, given the function above it. NCCL reads the maximum that both
/// ends support, so it never notices a degraded link. If one end reports nothing, NCCL assumes the
/// width x16.
pub(super) fn of_pcie(function: &Function, above: Option<&Function>) -> Option<f64> {
    if !function.link.is_settled() {
        return None;
    }
    let most = |end: &Function| end.link.get().map(|link| link.max);
    let (generation, width) = match (most(function), above.and_then(most)) {
        (Some(own), Some(other)) => {
            (own.generation.min(other.generation), own.width.min(other.width))
        }
        (Some(one), None) | (None, Some(one)) => (one.generation, 16),
        (None, None) => return Some(ASSUMED_PCIE),
    };
    let per_lane = 0.1875 * f64::from(1 << (generation - 1));
    Some(per_lane * f64::from(width))
}

/// One NVLink counts for about four fifths of its nominal rate.
pub(super) fn of_nvlink(mb_per_s: Option<u32>) -> f64 {
    0.8 * f64::from(mb_per_s.unwrap_or(25_000)) / 1e3
}

/// The GB/s between two NUMA nodes, whether or not they are in one socket.
pub(super) fn of_interconnect(cpu: &Cpu) -> Option<f64> {
    match (cpu.architecture.get(), cpu.vendor.known().map(String::as_str)) {
        (Some(Architecture::Power), _) => Some(32.0),
        (Some(Architecture::Arm), _) => Some(SLOWEST_INTERCONNECT),
        (_, Some(AMD)) => Some(16.0),
        (_, Some(INTEL)) => Some(match (cpu.family.get()?, cpu.model.get()?) {
            // Emerald Rapids, Sapphire Rapids and Skylake, each with all higher numbers.
            (6, 0xcf..) => 40.0,
            (6, 0x8f..) => 22.0,
            (6, 0x55..) => 10.0,
            _ => SLOWEST_INTERCONNECT,
        }),
        _ => None,
    }
}

pub(super) fn is_amd(cpu: &Cpu) -> Option<bool> {
    match (&cpu.vendor, cpu.architecture.get()) {
        (Fact::Known(vendor), _) => Some(vendor == AMD),
        (_, Some(Architecture::Arm | Architecture::Power)) => Some(false),
        _ => None,
    }
}
