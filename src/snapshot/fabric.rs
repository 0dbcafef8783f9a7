//! What the driver says of a GPU's place in the NVSwitch fabric.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A GPU's registration with the NVSwitch fabric.
#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Fabric {
    pub(crate) state: FabricState,
    /// An NVML return code, meaningful once the state is `completed`.
    pub(crate) status: u32,
    pub(crate) clique: u32,
    /// The UUID of the NVLink cluster within which the clique is numbered.
    pub(crate) cluster: Option<ClusterId>,
    /// NVML's `healthMask`. Driver 535 has none.
    pub(crate) health: Option<u32>,
    /// NVML's `healthSummary`, which can show trouble that the mask does not.
    pub(crate) summary: Option<HealthSummary>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(crate) enum FabricState {
    NotStarted,
    InProgress,
    Completed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(crate) enum HealthSummary {
    Healthy,
    Unhealthy,
    LimitedCapacity,
}

/// A field of the health mask. Its number is that of its lowest bit, as `nvml.h` lays them out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum HealthField {
    DegradedBandwidth = 0,
    RouteRecovery = 2,
    RouteUnhealthy = 4,
    AccessTimeoutRecovery = 6,
    IncorrectConfiguration = 8,
    PartitionAssigned = 12,
}

/// A UUID. It is all zeros where NVLink does not leave the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ClusterId(pub(crate) [u8; 16]);

impl ClusterId {
    pub(crate) const NONE: Self = Self([0; 16]);
}

impl FromStr for ClusterId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = text.replace('-', "");
        let number = u128::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 32);
        number.map(|number| Self(number.to_be_bytes())).ok_or("it is not a UUID")
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = format!("{:032x}", u128::from_be_bytes(self.0));
        write!(f, "{}-{}-{}-{}-{}", &all[..8], &all[8..12], &all[12..16], &all[16..20], &all[20..])
    }
}

stored_as_text!(ClusterId, "^[0-9a-f-]{36}$");

impl Fabric {
    /// Whether registration succeeded. Until it has, the clique means nothing.
    pub(crate) fn is_ready(self) -> bool {
        self.state == FabricState::Completed && self.status == 0
    }

    /// The problems that the GPU's fabric health reports, as clauses.
    pub(crate) fn problems(self) -> Vec<&'static str> {
        use HealthField::*;
        let value = |field: HealthField| field.of(self.health.unwrap_or(0));
        let is_true = |field: HealthField| value(field) == HealthField::TRUE;
        let problems = [
            (
                self.summary == Some(HealthSummary::Unhealthy),
                "its overall health status is unhealthy",
            ),
            (self.summary == Some(HealthSummary::LimitedCapacity), "its capacity is limited"),
            (is_true(DegradedBandwidth), "its bandwidth is degraded"),
            (is_true(RouteRecovery), "a route is being recovered"),
            (is_true(RouteUnhealthy), "a route is unhealthy"),
            (is_true(AccessTimeoutRecovery), "it is recovering from an access timeout"),
            (value(IncorrectConfiguration) > HealthField::CORRECT, "its configuration is wrong"),
            (
                value(PartitionAssigned) == HealthField::FALSE,
                "it is not assigned to a fabric partition",
            ),
        ];
        problems.into_iter().filter(|&(is_so, _)| is_so).map(|(_, words)| words).collect()
    }
}

impl HealthField {
    pub(crate) const TRUE: u32 = 1;
    pub(crate) const FALSE: u32 = 2;
    /// The value of `IncorrectConfiguration` when all is well. Each higher value is a different
    /// configuration error.
    pub(crate) const CORRECT: u32 = 1;

    /// Its value in a mask. That is 0 where the GPU does not support it.
    pub(crate) fn of(self, mask: u32) -> u32 {
        let bits = if self == Self::IncorrectConfiguration { 0xf } else { 0x3 };
        mask >> self as u32 & bits
    }
}
