//! CUDA's driver API behind small owning types. Only the live test's workers call it.
//!
//! cudarc's safe layer does not suit a peer test: it allocates pool memory, which enabling peer
//! access does not expose, and it refuses to launch a kernel on another context's buffer.

mod api;
mod collective;
mod driver;
mod error;
mod gpu;
mod memory;
mod multicast;
mod nccl;
mod numa;
mod owned;
mod pattern;
mod sharing;
mod stream;
mod work;

pub(super) use driver::{Access, Driver, Listing};
pub(super) use error::{CallError, code};
pub(super) use gpu::{Gpu, Setup};
pub(super) use memory::{Buffer, Far};
pub(super) use nccl::Nccl;
pub(super) use pattern::{Fill, Pattern, Tally};
pub(super) use sharing::Ticket;
pub(super) use stream::SAMPLES;
pub(super) use work::{Chase, Motion, Movement};

type Result<T> = std::result::Result<T, CallError>;
