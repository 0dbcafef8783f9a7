//! The work that can be queued on a stream, and how a fault changes it.

use super::Handle;
use super::kernels::{Arguments, Kernel, MESSAGE, TALLY_BYTES, pattern};
use crate::machine::{Act, Company, Fault, Target};

/// The bit that the `flip` fault inverts, and the offset of its word.
pub const FLIPPED_BIT: u32 = 1 << 9;
const FLIPPED_OFFSET: u64 = 4100;
const PAGE: u64 = 4096;

#[derive(Clone, Copy)]
pub enum Work {
    Set {
        to: u64,
        value: u32,
        bytes: u64,
    },
    /// A peer copy names the backend's contexts of its destination and its source.
    Copy(Movement, Option<[Handle; 2]>),
    Launch(Launch),
    Record {
        event: Handle,
    },
    /// Inverts [`FLIPPED_BIT`] of one word. Only a fault asks for this.
    Flip {
        at: u64,
    },
}

#[derive(Clone, Copy)]
pub struct Movement {
    pub to: u64,
    pub from: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy)]
pub struct Launch {
    pub function: Handle,
    pub kernel: Kernel,
    /// The three sizes of the grid, the three of a block, and the bytes of shared memory.
    pub shape: [u32; 7],
    pub arguments: Arguments,
}

/// Work that has been checked: all the memory that it touches is allocated until it is done.
pub struct Job {
    pub gpu: usize,
    pub work: Work,
    /// `None` for work that no fault can affect.
    pub act: Option<Act>,
    pub transfer: Option<Transfer>,
    pub fault: Option<Fault>,
}

/// The movement of a whole buffer.
pub struct Transfer {
    pub movement: Movement,
    pub target: Target,
    pub reads: bool,
    /// Whether the data goes through the host because peer access is not enabled.
    pub staged: bool,
    pub company: Vec<Company>,
}

impl Work {
    pub fn movement(self) -> Option<Movement> {
        match self {
            Self::Copy(movement, _) => Some(movement),
            Self::Launch(Launch {
                kernel: Kernel::Copy, arguments: [to, from, quads, ..], ..
            }) => Some(Movement { to, from, bytes: 16 * quads }),
            _ => None,
        }
    }

    /// The address and size of each memory range that the work touches.
    pub fn spans(self) -> Vec<(u64, u64)> {
        match self {
            Self::Set { to, bytes, .. } => vec![(to, bytes)],
            Self::Copy(Movement { to, from, bytes }, _) => vec![(to, bytes), (from, bytes)],
            Self::Record { .. } => Vec::new(),
            Self::Flip { at } => vec![(at, 4)],
            Self::Launch(launch) => match (launch.kernel, launch.arguments) {
                (Kernel::Fill | Kernel::Add, [data, quads, ..]) => vec![(data, 16 * quads)],
                (Kernel::Copy, [to, from, quads, ..]) => vec![(to, 16 * quads), (from, 16 * quads)],
                (Kernel::Check, [data, quads, _, tally, _]) => {
                    vec![(data, 16 * quads), (tally, TALLY_BYTES)]
                }
                (Kernel::Send, [data, words, ..]) => vec![(data, 4 * words + 4)],
                (Kernel::Receive, [data, words, _, tally, _]) => {
                    vec![(data, 4 * words + 4), (tally, TALLY_BYTES)]
                }
                (Kernel::Chase, [data, loads, stride, _, tally]) => {
                    vec![(data, 4 * chased_words(loads, stride)), (tally, TALLY_BYTES)]
                }
            },
        }
    }
}

/// The number of words from the first load of the latency kernel to its last.
pub fn chased_words(loads: u64, stride: u64) -> u64 {
    loads.checked_sub(1).map_or(0, |steps| steps * stride + 1)
}

impl Job {
    /// Where a transfer's data comes from, and where it goes.
    pub fn direction(&self) -> (Target, Target) {
        let near = Target::Peer(self.gpu);
        match &self.transfer {
            None | Some(Transfer { target: Target::Own, .. }) => (near, near),
            Some(transfer) if transfer.reads => (transfer.target, near),
            Some(transfer) => (near, transfer.target),
        }
    }

    /// What really happens to memory: the work itself, unless a fault corrupts the data.
    pub fn effects(&self) -> Vec<Work> {
        let Some(fault) = self.fault.filter(|fault| fault.spoils_data()) else {
            return vec![self.work];
        };
        let (to, bytes) = self.work.spans()[0];
        match (self.work, fault) {
            // The latency kernel only reads, so make it expect a different pattern instead.
            (Work::Launch(mut launch @ Launch { kernel: Kernel::Chase, .. }), _) => {
                launch.arguments[3] ^= 1;
                vec![Work::Launch(launch)]
            }
            (_, Fault::Drop) => Vec::new(),
            // The flags arrive, and their data does not.
            (
                Work::Launch(Launch {
                    kernel: Kernel::Send, arguments: [_, words, seed, ..], ..
                }),
                _,
            ) => {
                let raise = |flag: usize| Work::Set {
                    to: to + 4 * flag as u64,
                    value: pattern(flag, seed as u32),
                    bytes: 4,
                };
                (0..words as usize).step_by(MESSAGE).map(raise).collect()
            }
            (_, Fault::Ones) => vec![Work::Set { to, value: u32::MAX, bytes }],
            (_, Fault::Zeros) => vec![Work::Set { to, value: 0, bytes }],

            (work, Fault::Flip) if bytes > FLIPPED_OFFSET => {
                vec![work, Work::Flip { at: to + FLIPPED_OFFSET }]
            }
            (work, Fault::Shift) if bytes > PAGE => match work.movement() {
                Some(Movement { from, .. }) => vec![
                    Work::Copy(Movement { to, from: from + PAGE, bytes: bytes - PAGE }, None),
                    Work::Copy(Movement { to: to + bytes - PAGE, from, bytes: PAGE }, None),
                ],
                None => vec![work],
            },
            (work, _) => vec![work],
        }
    }
}
