//! What the live test is asked to do.

use std::path::PathBuf;
use std::time::Duration;

/// What [`Probe::test`](crate::Probe::test) should do.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LiveTest {
    pub(super) gpus: Vec<String>,
    pub(super) buffer_bytes: Option<u64>,
    pub(super) include_busy: bool,
    pub(super) claims_only: bool,
    pub(super) bandwidth: bool,
    pub(super) concurrent: bool,
    pub(super) soak: Option<Duration>,
    pub(super) nccl: bool,
    pub(super) nccl_library: Option<PathBuf>,
    /// How many of NCCL's ranks each GPU has beyond the first.
    pub(crate) extra_ranks: usize,
}

impl LiveTest {
    pub(crate) const SMALLEST_BUFFER: u64 = 64 << 10;
    /// The largest buffer size. The kernels count words in 32-bit integers.
    pub(crate) const LARGEST_BUFFER: u64 = 4 << 30;

    /// Tests every pair of idle GPUs, within one process and across processes, without timing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Tests only these GPUs, each named by index, `GPUn`, bus id or UUID.
    pub fn gpus(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { gpus: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets how many bytes each transfer moves. The default is 4 MiB, or 64 MiB for a timed test or
    /// a soak test. The value is clamped to between 64 KiB and 4 GiB. Each GPU holds up to five
    /// such buffers, and one or two more in host memory.
    pub fn buffer_bytes(self, bytes: u64) -> Self {
        let bytes = bytes.clamp(Self::SMALLEST_BUFFER, Self::LARGEST_BUFFER);
        Self { buffer_bytes: Some(bytes), ..self }
    }

    /// Also tests GPUs that are in use. The test takes hundreds of MiB of their memory, and under
    /// MPS a fault in the test kills their jobs. This also allows testing pairs that could freeze
    /// the host while a job runs on other GPUs.
    pub fn include_busy(self, include_busy: bool) -> Self {
        Self { include_busy, ..self }
    }

    /// Only asks CUDA what it claims. No context is made and no data moves.
    pub fn claims_only(self, claims_only: bool) -> Self {
        Self { claims_only, ..self }
    }

    /// Also measures bandwidth and read latency, with buffers of at least four times the L2 cache.
    pub fn bandwidth(self, bandwidth: bool) -> Self {
        Self { bandwidth, ..self }
    }

    /// Measures bandwidth for each pair alone, then in both directions at once, and then with all
    /// GPUs transferring at the same time.
    pub fn concurrent(self, concurrent: bool) -> Self {
        Self { concurrent, ..self }
    }

    /// After the other tests, keeps all GPUs transferring for this long, and checks every transfer.
    pub fn soak(self, duration: Duration) -> Self {
        Self { soak: Some(duration), ..self }
    }

    /// After the other tests, runs the NCCL that a job would load. If NCCL fails, searches for a
    /// setting with which it passes.
    pub fn nccl(self, nccl: bool) -> Self {
        Self { nccl, ..self }
    }

    /// Like [`LiveTest::nccl`], but uses this `libnccl.so.2`.
    pub fn nccl_library(self, path: impl Into<PathBuf>) -> Self {
        Self { nccl: true, nccl_library: Some(path.into()), ..self }
    }

    /// Runs this many NCCL ranks (at most eight) on each GPU, so that NCCL can be tested on a
    /// machine with only one GPU.
    pub fn ranks_per_gpu(self, count: usize) -> Self {
        Self { extra_ranks: count.clamp(1, 8) - 1, ..self }
    }

    pub(super) fn runs_nccl(&self) -> bool {
        self.nccl && !self.claims_only
    }

    pub(super) fn is_timed(&self) -> bool {
        self.bandwidth || self.concurrent
    }
}
