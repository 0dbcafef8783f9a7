//! What the parent and the child say to each other: a line of JSON each way for every step.

use serde::{Deserialize, Serialize};

use crate::probe::cuda::Setup;
use crate::snapshot::{BusId, Failure, Way};

/// Set in the child's environment. Its standard input is then a socket to the parent.
pub(super) const CHILD_VARIABLE: &str = "GPU_TOPO_LIVE_TEST_CHILD";

/// How many timings a bandwidth is the median of.
pub(super) const SAMPLES: usize = 3;

/// A step. The reply is `Result<T, Failure>`, where `T` is nothing unless stated.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Start,
    /// Gives a `Cuda`.
    Survey,
    /// Gives the NUMA node of the host buffer, if that is known.
    Open(BusId, Setup),
    PeerAccess {
        gpu: BusId,
        peer: BusId,
        enabled: bool,
    },
    /// Runs the flows at once, and gives an `Attempt` for each.
    Move {
        flows: Vec<Flow>,
        way: Way,
        seed: u32,
        timed: bool,
    },
    /// Gives the nanoseconds that one read takes.
    Latency {
        flow: Flow,
        seed: u32,
    },
    Close,
}

/// A GPU, and the memory that it accesses.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Flow {
    pub(super) gpu: BusId,
    pub(super) memory: Memory,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Memory {
    Own,
    Host,
    Peer(BusId),
}

/// Why a step has no reply.
#[derive(Clone)]
pub(super) enum Halt {
    Failed(Failure),
    Interrupted,
}
