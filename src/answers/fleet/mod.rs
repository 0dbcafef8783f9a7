//! Checks many nodes from their files: each node's verdict, and the problems that only show when
//! nodes are compared.

mod cluster;
mod crossings;
mod domains;
mod ranking;
mod remedies;
pub(crate) use remedies::{Knowledge, Remedies, serves_a_cluster};
mod roster;
pub(crate) use ranking::{Place, Ranking};
mod survey;

pub(crate) use cluster::{ClusterTest, Part, file_name};
pub(crate) use crossings::{Crossing, Crossings, MOST_ROUNDS};
pub(crate) use domains::{Domain, Domains, Membership};
pub(crate) use roster::{NodeId, Roster};
pub(crate) use survey::{Assessment, Concerned, Summary, Survey};
