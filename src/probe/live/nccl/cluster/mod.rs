//! NCCL between machines: how the nodes meet, and how they run one round.

mod launcher;
mod meeting;
mod round;

pub(crate) use meeting::Meeting;
pub(crate) use round::Node;
