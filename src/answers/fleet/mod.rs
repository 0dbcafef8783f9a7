//! Guarding many nodes: what one tells a monitor, and the verdicts of all from their files.

mod monitored;
mod roster;
mod survey;

pub(crate) use monitored::Standing;
pub(crate) use monitored::{Monitored, NotChecked, Vitals};
pub(crate) use roster::{NodeId, Roster};
pub(crate) use survey::{Assessment, Complaint, Concerned, Survey, Tally};
