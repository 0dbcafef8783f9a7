//! Guarding many nodes: what one tells a monitor, and the verdicts of all from their files.

mod monitored;
mod roster;
mod survey;

pub(crate) use monitored::Standing;
pub(crate) use monitored::{DeviceLinks, Monitored, NotChecked};
pub(crate) use roster::{NodeId, Roster};
pub(crate) use survey::{Assessment, Complaint, Concerned, Summary, Survey};
