//! Maps how a machine's GPUs are connected, and tests that peer access really moves the data.
//!
//! A [`Probe`] takes a [`Snapshot`]. A [`Topology`] is the graph of that snapshot, and gives each
//! pair's [`Label`] and [`Route`]. A [`Report`] combines those with what CUDA claims and with the
//! results of a [`LiveTest`], and names the causes of faults.
//!
//! ```
//! use gpu_topo::{Label, Report, Snapshot, Topology, Verdict};
//!
//! // For this machine: gpu_topo::Probe::new().snapshot()?
//! let snapshot = Snapshot::example("seven-gpu-acs")?;
//! let topology = Topology::new(&snapshot)?;
//!
//! let (a, b) = (topology.device("GPU1")?, topology.device("GPU2")?);
//! assert_eq!(topology.label(a, b), Some(Label::Pix));
//!
//! let report = Report::new(&topology);
//! let broken = report.pairs().iter().filter(|pair| pair.verdict() == Verdict::Broken);
//! assert_eq!(broken.count(), 18);
//! # Ok::<(), gpu_topo::Error>(())
//! ```
//!
//! [`smi_matrix`] and [`dot`] format the machine as a matrix and as a graph. A [`Comparison`]
//! compares it with the output of `nvidia-smi`, and [`pick`] chooses GPUs for a job.
//!
//! With `default-features = false`, the command-line program is not built. The feature `import`
//! then adds `Snapshot::import`, which reads the files of other tools.

// Features enable whole modules, so without `cli` the helpers that only it calls are unused.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod answers;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod drive;
mod import;
mod probe;
mod render;
mod snapshot;
mod topology;
mod util;

pub use answers::check::{Expectation, Finding, Fix, Pair, Report, Severity, Standing, Verdict};
pub use answers::compare::Comparison;
pub use answers::pick::{pick, pick_among};
pub use probe::{LiveTest, Probe, Progress, serve_live_test};
pub use render::{dot, smi_matrix};
pub use snapshot::{BusId, Label, ParseBusIdError, Snapshot};
pub use topology::{Device, DeviceKind, Route, Topology};
pub use util::error::Error;
