//! Takes snapshots. Only this module touches the machine or holds `unsafe`, and it only reads.

#![allow(unsafe_code)]

mod cuda;
mod errors;
mod live;
pub(crate) mod nccl;
mod nvml;
mod observer;
pub(crate) mod program;
mod sysfs;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use sysfs::Sysfs;

use crate::Error;
use crate::snapshot::{Capability, Cause, Gpu, Origin, Snapshot, Source};

pub(crate) use live::nccl::{Deadlines, Ranks, cluster, own_variables};
pub use live::{LiveTest, serve_live_test};
use observer::Observer;
pub use observer::Progress;

/// Reads a machine.
///
/// ```
/// let snapshot = gpu_topo::Probe::new().snapshot()?;
/// for warning in snapshot.warnings() {
///     eprintln!("{warning}");
/// }
/// # Ok::<(), gpu_topo::Error>(())
/// ```
///
/// NVML, once loaded, stays open until the process ends.
#[derive(Clone, Debug)]
#[must_use]
pub struct Probe {
    root: PathBuf,
    drivers: bool,
    pub(crate) deadline: Duration,
    init_deadline: Duration,
    observer: Observer,
}

/// What to read. A command reads only what it needs, because some reads are costly. Reading link
/// speeds and `config` wakes sleeping devices, and traps to the hypervisor in a VM. Peer status
/// takes one call for every pair.
#[derive(Clone, Debug)]
pub(crate) struct Scope {
    pub(crate) depth: Depth,
    pub(crate) nvlinks: bool,
    pub(crate) disks: bool,
    /// The NICs' ports, interfaces and slots.
    pub(crate) nic_details: bool,
    pub(crate) p2p: Vec<Capability>,
}

/// Each depth includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Depth {
    /// GPUs, NICs and the bridges above them.
    Labels,
    /// The GPUs' models, even without NVML.
    Names,
    /// Every function, and link speeds.
    Links,
    /// ACS, the IOMMU, the state of each GPU, the links' error counters and the kernel's log.
    Health,
}

impl Scope {
    pub(crate) fn of(depth: Depth) -> Self {
        Self {
            depth,
            nvlinks: true,
            disks: depth >= Depth::Links,
            nic_details: depth >= Depth::Links,
            p2p: Vec::new(),
        }
    }

    pub(crate) fn everything() -> Self {
        Self { p2p: Capability::ALL.into(), ..Self::of(Depth::Health) }
    }
}

impl Default for Probe {
    fn default() -> Self {
        Self::new()
    }
}

impl Probe {
    /// Longer timeouts are reduced to this, so that adding one to a clock cannot overflow.
    const LONGEST: Duration = Duration::from_secs(86_400);

    /// A probe that reads this machine, through sysfs and the drivers.
    pub fn new() -> Self {
        Self {
            root: "/".into(),
            drivers: true,
            deadline: Duration::from_secs(10),
            init_deadline: Duration::from_secs(120),
            observer: Observer::default(),
        }
    }

    /// A probe that reads the files in `root/sys` and `root/proc`, and loads no driver.
    pub fn sysroot(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), drivers: false, ..Self::new() }
    }

    /// Whether to load this machine's NVML and CUDA.
    pub fn drivers(self, drivers: bool) -> Self {
        Self { drivers, ..self }
    }

    /// How long one driver call or one step of the live test may take. The default is 10 s.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: deadline.min(Self::LONGEST), ..self }
    }

    /// How long a driver may take to start. The default is 120 s, since without persistence mode
    /// eight GPUs can take 30 s.
    pub fn init_deadline(self, deadline: Duration) -> Self {
        Self { init_deadline: deadline.min(Self::LONGEST), ..self }
    }

    /// When another thread or a signal handler sets the flag, the probe stops and returns its
    /// results so far. Anything that a live test has not reached is marked as untested.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use std::sync::atomic::{AtomicBool, Ordering};
    ///
    /// let cancel = Arc::new(AtomicBool::new(false));
    /// let probe = gpu_topo::Probe::new().cancelled_by(Arc::clone(&cancel));
    /// let probing = std::thread::spawn(move || probe.snapshot());
    /// cancel.store(true, Ordering::Relaxed);
    /// assert!(probing.join().unwrap().is_ok());
    /// ```
    pub fn cancelled_by(mut self, flag: Arc<AtomicBool>) -> Self {
        self.observer.stop = flag;
        self
    }

    /// Sets a callback for progress reports. It is called on the thread that runs the probe.
    pub fn on_progress(mut self, notify: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        self.observer.notify = Arc::new(notify);
        self
    }

    /// Reads everything that sysfs and NVML report. It does not use CUDA.
    pub fn snapshot(&self) -> Result<Snapshot, Error> {
        self.read(&Scope::everything())
    }

    /// Reads the machine and runs the live test, up to the point where NCCL is to run.
    pub(crate) fn begin_test(&self, test: &LiveTest, scope: &Scope) -> Result<Snapshot, Error> {
        live::run(self, test, scope)
    }

    /// Adds the errors that the test itself has caused.
    pub(crate) fn end_test(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        if snapshot.live.known().is_some() {
            let sysfs = Sysfs::open(&self.root)?;
            errors::end_counting(self, &sysfs, snapshot);
            errors::add_kernel_log(&sysfs, snapshot);
        }
        Ok(())
    }

    pub(crate) fn read(&self, scope: &Scope) -> Result<Snapshot, Error> {
        let sysfs = Sysfs::open(&self.root)?;
        // NVML takes tens of milliseconds to start, so it does that while sysfs is read.
        let starting = self.drivers.then(|| nvml::start(self));
        let mut snapshot = sysfs.read(scope, self.origin());
        if let Some(starting) = starting {
            starting.add_to(&mut snapshot, scope);
        }
        let gpus = snapshot.gpus.items();
        let hung =
            snapshot.nvml.failed_with(Cause::Timeout) || gpus.iter().any(Gpu::is_unresponsive);
        if scope.depth > Depth::Labels && snapshot.nvml.known().is_none() && !hung {
            sysfs.add_models(&mut snapshot);
        }
        if scope.depth >= Depth::Links {
            snapshot.nccl = sysfs.rdma_support();
            // A sysroot without drivers describes another machine, so this machine's NCCL settings
            // do not apply to it.
            if self.drivers || self.root == Path::new("/") {
                nccl::add_settings(&mut snapshot.nccl);
            }
        }
        if scope.depth >= Depth::Health {
            sysfs.add_limits(&mut snapshot.nccl);
            if !hung {
                sysfs.add_device_nodes(&mut snapshot);
            }
            errors::add_kernel_log(&sysfs, &mut snapshot);
            errors::begin_counting(self, &sysfs, &mut snapshot);
        }
        snapshot.warnings = sysfs.into_warnings();
        snapshot.warnings.extend(nvml::warnings(snapshot.gpus.items()));
        Ok(snapshot)
    }

    fn origin(&self) -> Origin {
        let mut sources =
            vec![if self.root == Path::new("/") { Source::Sysfs } else { Source::Sysroot }];
        if self.drivers {
            sources.push(Source::Drivers);
        }
        Origin::now(sources)
    }
}
