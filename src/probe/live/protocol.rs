//! The requests that the parent sends to a worker. The protocol is not stored and need not be
//! stable, because both ends are the same program.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::probe::cuda::{Buffer, CallError, Fill, Movement, Pattern, Setup, Ticket};
use crate::snapshot::{BusId, NcclStep};

/// Set in a worker's environment. Its standard input is then a socket to the parent.
pub(super) const WORKER_VARIABLE: &str = "GPU_TOPO_LIVE_TEST_CHILD";

/// One step of the test. The reply is `Result<T, CallError>`, where `T` is `()` unless stated.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Returns the result of `Driver::start`.
    Start,
    /// Returns the result of `Driver::claims`.
    Claims(BusId),
    /// Returns an `Opened` for each GPU.
    Open(Vec<(BusId, Setup)>),
    EnablePeer {
        gpu: BusId,
        peer: BusId,
    },
    DisablePeer {
        gpu: BusId,
        peer: BusId,
    },
    /// Returns a `Ticket` that holds a legacy IPC handle.
    Share(BusId),
    /// Returns a `Ticket`, with a file descriptor attached.
    Export(BusId),
    /// A ticket from `Export` comes with its file descriptor attached.
    Map(BusId, Ticket),
    Unmap(BusId),
    Fill {
        gpu: BusId,
        buffers: Vec<(Buffer, Fill)>,
        pattern: Pattern,
    },
    /// Only queues the work.
    Move {
        gpu: BusId,
        far: Target,
        movement: Movement,
    },
    /// Waits for the work, and returns the duration of each timed copy in seconds.
    Finish {
        gpu: BusId,
        lane: u8,
        timed: bool,
    },
    /// Returns a `Tally`.
    Check {
        gpu: BusId,
        target: Target,
        pattern: Pattern,
    },
    /// Returns a `Chase`.
    Chase {
        gpu: BusId,
        far: Target,
        pattern: Pattern,
    },
    /// Returns an `Option<Delivery>`.
    Receive {
        gpu: BusId,
        buffer: Buffer,
        pattern: Pattern,
    },
    /// Returns a `bool`.
    ClaimsMulticast(BusId),
    /// Creates a multicast object for this many GPUs. The reply has a file descriptor attached.
    CreateMulticast(BusId, u32),
    /// The object's file descriptor is attached, except in the request to its creator.
    JoinMulticast(BusId),
    BindMulticast(BusId),
    /// Returns an `NcclLibrary`.
    LoadNccl(PathBuf),
    /// Returns the unique id that NCCL's ranks need to join.
    MakeUniqueId,
    Join {
        gpu: BusId,
        unique_id: Vec<u8>,
        rank: usize,
        ranks: usize,
    },
    /// Returns the number of wrong words.
    Collective {
        gpu: BusId,
        step: NcclStep,
        pattern: Pattern,
    },
    /// Returns the average time of one all-reduce, in seconds.
    TimeAllReduce {
        gpu: BusId,
        bytes: usize,
    },
    Close,
}

/// A buffer, as the GPU of a request sees it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Target {
    Own(Buffer),
    /// The shared buffer of another GPU of the same worker.
    Peer(BusId),
    /// The buffer that the GPU has mapped from another worker.
    Mapped,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Opened {
    pub(super) gpu: BusId,
    /// The NUMA node of its host memory, if that is known.
    pub(super) host_node: Result<Option<u32>, CallError>,
}
