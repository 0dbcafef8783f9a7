//! Tests NCCL between machines: how the nodes find each other, and how they run one test round.

mod attendance;
mod folder;
mod interfaces;
mod launcher;
mod meeting;
mod round;

pub(crate) use interfaces::interfaces;
pub(crate) use meeting::Meeting;
pub(crate) use round::{Node, Pairing};
