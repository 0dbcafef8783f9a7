//! Guarding many nodes: what one tells a monitor, and the verdicts of all from their files.

mod roster;
mod survey;

pub(crate) use roster::{NodeId, Roster};
pub(crate) use survey::{Assessment, Complaint, Concerned, Summary, Survey};
