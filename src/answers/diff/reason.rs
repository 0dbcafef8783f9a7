//! The reasons why a machine could not be compared in full, and is listed separately.

use super::facts::{Facts, Key, Topic};
use crate::answers::Unknown;
use crate::topology::Topology;

#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display, strum::IntoStaticStr,
)]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub(crate) enum Obstacle {
    #[display("a driver failed")]
    DriverFailed,
    #[display("the file is cut off or contradicts itself")]
    SourceDamaged,
    #[display("NVML was not read, or does not list every GPU")]
    DriverUnread,
    #[display("the PCIe links were not read")]
    LinksUnread,
    #[display("the live test was not run, or did not cover every GPU and pair")]
    Untested,
}

impl Obstacle {
    /// What went wrong in reading a machine, with the details.
    pub(super) fn while_reading(topology: &Topology<'_>) -> Option<(Self, String)> {
        if let Some(error) = topology.snapshot.nvml.error().or(topology.snapshot.cuda.error()) {
            return Some((Self::DriverFailed, error.reason.clone()));
        }
        if let Some(doubt) = topology.snapshot.origin.doubts.first() {
            return Some((Self::SourceDamaged, doubt.clone()));
        }
        let gap = Unknown::of_machine(topology).into_iter().find(|unknown| unknown.is_gap());
        gap.map(|gap| (Self::DriverFailed, gap.text))
    }

    /// The reason why a node lacks facts that most of its fleet has. A fact that only needs root or
    /// a newer driver does not count.
    pub(super) fn among(facts: &Facts, widely_known: &[Key]) -> Option<Self> {
        let lacking = widely_known.iter().filter(|key| facts.lacks(key));
        let reasons = lacking.filter_map(|(topic, _)| match topic {
            Topic::State => Some(Self::DriverUnread),
            Topic::LinkWidth => Some(Self::LinksUnread),
            Topic::Control | Topic::Verdict => Some(Self::Untested),
            _ => None,
        });
        reasons.min()
    }
}
