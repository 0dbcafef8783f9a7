//! What the parent asks of a worker. None of it is stored or promised: both ends are one program.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::probe::cuda::{Buffer, CallError, Fill, Movement, Pattern, Setup, Ticket};
use crate::snapshot::{BusId, NcclStep};

/// Set in a worker's environment. Its standard input is then a socket to the parent.
pub(super) const WORKER_VARIABLE: &str = "GPU_TOPO_LIVE_TEST_CHILD";

/// A step. The reply is `Result<T, CallError>`, where `T` is nothing unless stated.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Gives what `Driver::start` does.
    Start,
    /// Gives what `Driver::claims` does.
    Claims(BusId),
    /// Gives an `Opened` for each GPU.
    Open(Vec<(BusId, Setup)>),
    EnablePeer {
        gpu: BusId,
        peer: BusId,
    },
    DisablePeer {
        gpu: BusId,
        peer: BusId,
    },
    /// Gives a `Ticket` that holds a legacy IPC handle.
    Share(BusId),
    /// Gives a `Ticket`, with a file descriptor attached.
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
    /// Waits for the work, and gives the seconds of each timed copy.
    Finish {
        gpu: BusId,
        lane: u8,
        timed: bool,
    },
    /// Gives a `Tally`.
    Check {
        gpu: BusId,
        target: Target,
        pattern: Pattern,
    },
    /// Gives a `Chase`.
    Chase {
        gpu: BusId,
        far: Target,
        pattern: Pattern,
    },
    /// Gives an `Option<Delivery>`.
    Receive {
        gpu: BusId,
        buffer: Buffer,
        pattern: Pattern,
    },
    /// Gives a `bool`.
    ClaimsMulticast(BusId),
    /// For so many GPUs. Its reply has a file descriptor attached.
    CreateMulticast(BusId, u32),
    /// For all but the creator, it comes with that descriptor.
    JoinMulticast(BusId),
    BindMulticast(BusId),
    /// Gives an `NcclLibrary`.
    LoadNccl(PathBuf),
    /// Gives an unique_id.
    Invite,
    Join {
        gpu: BusId,
        unique_id: Vec<u8>,
        rank: usize,
        ranks: usize,
    },
    /// Gives the number of wrong words.
    Collective {
        gpu: BusId,
        step: NcclStep,
        pattern: Pattern,
    },
    /// Gives the seconds of one.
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
    /// What it has mapped from another worker.
    Mapped,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Opened {
    pub(super) gpu: BusId,
    /// The NUMA node of its host memory, if that is known.
    pub(super) host_node: Result<Option<u32>, CallError>,
}
