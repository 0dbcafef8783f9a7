//! Guarding many nodes: the verdicts of all from their files, and what shows only among them.

mod domains;
mod racks;
mod roster;
mod survey;

pub(crate) use domains::{Domain, Domains, Membership};
pub(crate) use roster::{NodeId, Roster};
pub(crate) use survey::{Assessment, Charge, Complaint, Concerned, Summary, Survey};
