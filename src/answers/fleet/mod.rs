//! Checks many nodes from their files: each node's verdict, and the problems that only show when
//! nodes are compared.

mod candidates;
mod cluster;
mod domains;
mod rail_tests;
mod ranking;
pub(crate) use candidates::{Candidates, NodeFacts, works_between_nodes};
mod roster;
pub(crate) use ranking::{Place, Ranking};
mod survey;

pub(crate) use cluster::{ClusterTest, Part, file_name};
pub(crate) use domains::{Domain, Domains, Membership};
pub(crate) use rail_tests::{MOST_ROUNDS, RailTest, RailTests};
pub(crate) use roster::{NodeId, Roster};
pub(crate) use survey::{Assessment, Concerned, Summary, Survey};
