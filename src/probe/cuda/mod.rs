//! CUDA's driver API behind small owning types. Only the live test's child process uses it.
//!
//! cudarc's safe layer does not suit a peer test: it allocates pool memory, which enabling peer
//! access does not expose, and it refuses to launch a kernel on another context's buffer.

mod api;
mod driver;
mod gpu;
mod numa;
mod pattern;

pub(super) use api::{code, plain};
pub(super) use driver::Driver;
pub(super) use gpu::{Buffer, Gpu, Setup};
pub(super) use pattern::Fill;
