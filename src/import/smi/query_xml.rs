//! Reads `nvidia-smi -q -x`, by giving each value the name that it has in `-q`.

use roxmltree::Node;

use super::query;
use crate::import::xml::{Dialect, children};
use crate::import::{ParseError, build};
use crate::snapshot::{Snapshot, Source};

pub(in crate::import) const FORMAT: Dialect =
    Dialect { name: "XML of nvidia-smi", root: "nvidia_smi_log", child: "gpu" };

/// For each value: its XML path below a GPU, and its group and key in the text format.
const VALUES: &[(&str, &str, &str)] = &[
    ("ecc_errors/volatile/dram_uncorrectable", "Volatile", "DRAM Uncorrectable"),
    ("ecc_errors/volatile/sram_uncorrectable", "Volatile", "SRAM Uncorrectable"),
    ("ecc_errors/volatile/sram_uncorrectable_parity", "Volatile", "SRAM Uncorrectable Parity"),
    ("ecc_errors/volatile/sram_uncorrectable_secded", "Volatile", "SRAM Uncorrectable SEC-DED"),
    ("ecc_errors/volatile/double_bit/total", "Volatile Double Bit", "Total"),
    ("ecc_errors/aggregate/sram_threshold_exceeded", "", "SRAM Threshold Exceeded"),
    ("ecc_errors/channel_repair_pending", "", "Channel Repair Pending"),
    ("ecc_errors/tpc_repair_pending", "", "TPC Repair Pending"),
    ("ecc_errors/unrepairable_memory", "", "Unrepairable Memory"),
    ("remapped_rows/remapped_row_unc", "Remapped Rows", "Uncorrectable Error"),
    ("remapped_rows/remapped_row_pending", "Remapped Rows", "Pending"),
    ("remapped_rows/remapped_row_failure", "", "Remapping Failure Occurred"),
    (
        "retired_pages/multiple_single_bit_retirement/retired_count",
        "Retired Pages",
        "Single Bit ECC",
    ),
    ("retired_pages/double_bit_retirement/retired_count", "Retired Pages", "Double Bit ECC"),
    ("retired_pages/pending_blacklist", "Retired Pages", "Pending"),
    ("retired_pages/pending_retirement", "Retired Pages", "Pending"),
    ("gpu_recovery_action", "", "GPU Recovery Action"),
    ("gpu_reset_status/reset_required", "", "Reset Required"),
    ("gpu_reset_status/drain_and_reset_recommended", "", "Drain and Reset Recommended"),
    ("clocks_event_reasons/clocks_event_reason_hw_thermal_slowdown", "", "HW Thermal Slowdown"),
    (
        "clocks_event_reasons/clocks_event_reason_hw_power_brake_slowdown",
        "",
        "HW Power Brake Slowdown",
    ),
    (
        "clocks_throttle_reasons/clocks_throttle_reason_hw_thermal_slowdown",
        "",
        "HW Thermal Slowdown",
    ),
    (
        "clocks_throttle_reasons/clocks_throttle_reason_hw_power_brake_slowdown",
        "",
        "HW Power Brake Slowdown",
    ),
    ("product_name", "", "Product Name"),
    ("uuid", "", "GPU UUID"),
    ("serial", "", "Serial Number"),
    ("mig_mode/current_mig", "MIG Mode", "Current"),
    ("fb_memory_usage/total", "FB Memory Usage", "Total"),
    ("fabric/state", "Fabric", "State"),
    ("fabric/status", "Fabric", "Status"),
    ("fabric/cliqueId", "Fabric", "CliqueId"),
    ("fabric/clusterUuid", "Fabric", "ClusterUUID"),
    ("fabric/health/summary", "Health", "Summary"),
    ("fabric/health/bandwidth", "Health", "Bandwidth"),
    ("fabric/health/route_recovery_in_progress", "Health", "Route Recovery in progress"),
    ("fabric/health/route_unhealthy", "Health", "Route Unhealthy"),
    ("fabric/health/access_timeout_recovery", "Health", "Access Timeout Recovery"),
    ("fabric/health/incorrect_configuration", "Health", "Incorrect Configuration"),
    ("fabric/health/partition_assigned", "Health", "Partition Assigned"),
];

pub(in crate::import) fn read(text: &str) -> Result<Snapshot, ParseError> {
    let xml = FORMAT.parse(text)?;
    let (mut snapshot, mut gpus) = (build::blank(Source::SmiQuery), Vec::new());
    snapshot.nvml = value(xml.root(), "driver_version").map(query::driver).unwrap_or_default();
    snapshot.origin.local_time = value(xml.root(), "timestamp").map(String::from);
    for element in children(xml.root(), "gpu") {
        let address = element.attribute("id").and_then(|id| id.parse().ok());
        let address = address.ok_or_else(|| xml.error(element, "a GPU has no PCI address"))?;
        if !query::add_gpu(&mut snapshot, &mut gpus, address) {
            break;
        }
        for &(path, group, key) in VALUES {
            if let Some((gpu, value)) = gpus.last_mut().zip(value(element, path)) {
                query::add(gpu, group, key, value);
            }
        }
    }
    let attached = value(xml.root(), "attached_gpus").and_then(|count| count.parse().ok());
    query::finish(snapshot, gpus, attached).ok_or_else(|| xml.error(xml.root(), "it lists no GPU"))
}

fn value<'a>(element: Node<'a, '_>, path: &'static str) -> Option<&'a str> {
    Some(
        path.split('/')
            .try_fold(element, |parent, tag| children(parent, tag).next())?
            .text()?
            .trim(),
    )
}
