//! Guarding many nodes: the verdicts of all from their files, and what shows only among them.

mod cluster;
mod crossings;
mod domains;
mod racks;
mod roster;
mod survey;

pub(crate) use cluster::file_name;
pub(crate) use crossings::{Crossings, MOST_ROUNDS};
pub(crate) use domains::{Domain, Domains, Membership};
pub(crate) use roster::{NodeId, Roster};
pub(crate) use survey::{Assessment, Charge, Complaint, Concerned, Summary, Survey};
