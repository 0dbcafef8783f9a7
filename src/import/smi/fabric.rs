//! Reads the groups `Fabric` and `Health` of `nvidia-smi -q`.

use super::errors;
use crate::snapshot::{Fabric, FabricState, Fact, HealthField, HealthSummary};

/// The values of `Incorrect Configuration` in NVML's order, starting with the one for a correct
/// configuration.
const CONFIGURATIONS: [&str; 7] = [
    "None",
    "Incorrect SystemGUID",
    "Incorrect Chassis Serial Number",
    "No Partition",
    "Insufficient NVLink Resources",
    "Incompatible Gpu Firmware",
    "Invalid Location",
];

/// Reads one value. `State` comes first, and without it the other values are ignored.
pub(super) fn add(fabric: &mut Fact<Fabric>, key: &str, value: &str) {
    match (key, fabric.known_mut()) {
        ("State", _) => {
            let state = match value {
                "Not Started" => FabricState::NotStarted,
                "In Progress" => FabricState::InProgress,
                "Completed" => FabricState::Completed,
                _ => return,
            };
            *fabric = Fact::Known(Fabric {
                state,
                status: 0,
                clique: 0,
                cluster: None,
                health: None,
                summary: None,
            });
        }
        // A text may be cut off inside the word.
        ("Status", Some(fabric)) if !"Success".starts_with(value) => {
            fabric.status = errors::named_in(value).map_or(errors::UNKNOWN_ERROR, |(_, code)| code);
        }
        ("CliqueId", Some(fabric)) => fabric.clique = value.parse().unwrap_or(0),
        ("ClusterUUID", Some(fabric)) => fabric.cluster = value.parse().ok(),
        ("Summary", Some(fabric)) => {
            fabric.summary = match value {
                "Healthy" => Some(HealthSummary::Healthy),
                "Unhealthy" => Some(HealthSummary::Unhealthy),
                "Limited Capacity" => Some(HealthSummary::LimitedCapacity),
                _ => None,
            };
        }
        (_, Some(fabric)) => {
            if let Some(bits) = health(key, value) {
                *fabric.health.get_or_insert(0) |= bits;
            }
        }
        (_, None) => {}
    }
}

/// The bits of the health mask that a line stands for.
fn health(key: &str, value: &str) -> Option<u32> {
    let field = match key {
        "Bandwidth" => HealthField::DegradedBandwidth,
        "Route Recovery in progress" => HealthField::RouteRecovery,
        "Route Unhealthy" => HealthField::RouteUnhealthy,
        "Access Timeout Recovery" => HealthField::AccessTimeoutRecovery,
        "Incorrect Configuration" => HealthField::IncorrectConfiguration,
        "Partition Assigned" => HealthField::PartitionAssigned,
        _ => return None,
    };
    let number = match value {
        _ if field == HealthField::IncorrectConfiguration => configuration(value),
        "True" | "Degraded" => HealthField::TRUE,
        "False" | "Full" => HealthField::FALSE,
        _ => return None,
    };
    Some(field.with(number))
}

/// The number of a configuration value. An unknown value, from a newer driver, gets the next free
/// number.
fn configuration(value: &str) -> u32 {
    let known = CONFIGURATIONS.iter().position(|words| words.starts_with(value));
    HealthField::CORRECT + known.unwrap_or(CONFIGURATIONS.len()) as u32
}

impl HealthField {
    /// The mask that has only this field, with this value.
    fn with(self, value: u32) -> u32 {
        value << self as u32
    }
}
