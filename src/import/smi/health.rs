//! Reads what `nvidia-smi -q` shows of a GPU's health.

use crate::snapshot::{Cause, Fact, Health, Indicator};

/// The values of `GPU Recovery Action`, in the order of NVML's numbers.
const ACTIONS: [&str; 5] = ["None", "Reset", "Reboot", "Drain P2P", "Drain and Reset"];

/// Reads one value. Several values can add up to one indicator, such as the SRAM and DRAM error
/// counts.
pub(super) fn add(health: &mut Health, group: &str, key: &str, value: &str) {
    // A GPU in this state has these words in place of most of its values.
    if value.eq_ignore_ascii_case("GPU requires reset") {
        health.insert(Indicator::ResetRequired, Fact::Known(1));
        return;
    }
    let Some(indicator) = indicator(group, key) else { return };
    let number = match value {
        _ if indicator == Indicator::RecoveryAction
            && !value.contains("Err")
            && value != "ERR!" =>
        {
            // The text may be cut off inside the word. An unknown action, from a newer driver, gets
            // the next free number.
            ACTIONS.iter().position(|action| action.starts_with(value)).unwrap_or(ACTIONS.len())
                as u64
        }
        "Yes" | "Active" => 1,
        "No" | "Not Active" => 0,
        "Unknown Error" | "ERR!" => {
            let reason = format!("nvidia-smi shows {value} for {key}");
            health.entry(indicator).or_insert(Fact::unreadable(Cause::Error, reason));
            return;
        }
        _ => match value.parse() {
            Ok(count) => count,
            Err(_) => return,
        },
    };
    let reading = health.entry(indicator).or_default();
    let total = match indicator {
        Indicator::UncorrectedEcc | Indicator::RetiredPages => {
            number.saturating_add(reading.get().unwrap_or(0))
        }
        _ => number.max(reading.get().unwrap_or(0)),
    };
    *reading = Fact::Known(total);
}

fn indicator(group: &str, key: &str) -> Option<Indicator> {
    Some(match (group, key) {
        ("Volatile", _) if key.contains("Uncorrectable") => Indicator::UncorrectedEcc,
        ("Volatile Double Bit", "Total") => Indicator::UncorrectedEcc,
        ("Remapped Rows", "Uncorrectable Error") => Indicator::RemappedRows,
        ("Remapped Rows", "Pending") => Indicator::RemapPending,
        (_, "Remapping Failure Occurred") => Indicator::RemapFailed,
        ("Retired Pages", "Single Bit ECC" | "Double Bit ECC") => Indicator::RetiredPages,
        ("Retired Pages", "Pending") | (_, "Pending Page Blacklist") => {
            Indicator::RetirementPending
        }
        (_, "Channel Repair Pending" | "TPC Repair Pending") => Indicator::RepairPending,
        (_, "Unrepairable Memory") => Indicator::UnrepairableMemory,
        (_, "SRAM Threshold Exceeded") => Indicator::SramThreshold,
        (_, "GPU Recovery Action") => Indicator::RecoveryAction,
        (_, "Reset Required" | "Drain and Reset Recommended") => Indicator::ResetRequired,
        (_, "HW Thermal Slowdown") => Indicator::ThermalSlowdown,
        (_, "HW Power Brake Slowdown") => Indicator::PowerBrake,
        _ => return None,
    })
}
