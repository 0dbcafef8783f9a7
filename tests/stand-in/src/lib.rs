//! Stand-ins for sysfs, NVML, libcuda and NCCL, driven by a description of a machine.
//!
//! As a shared library, this crate replaces both drivers and NCCL. As a Rust library, it gives
//! tests a [`Rig`] that runs a program against them. The README has the format of a description.

mod cuda;
mod generate;
mod golden;
mod installed;
mod machine;
mod nccl;
mod nvml;
mod process;
mod rig;
mod sysroot;

pub use generate::{large_machine, random_machine};
pub use golden::assert_current;
pub use installed::{is_installed, real_libcuda};
pub use rig::{Rig, description};
pub use sysroot::expand;
