//! The resources that a handle can refer to.

use super::Handle;
use super::kernels::Kernel;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    Module,
    Function {
        module: Handle,
        kernel: Kernel,
    },
    Stream {
        flags: u32,
    },
    Event {
        flags: u32,
    },
    Memory {
        bytes: u64,
    },
    Pinned {
        bytes: u64,
        flags: u32,
    },
    /// Another process's memory, opened from a legacy IPC handle.
    Opened {
        bytes: u64,
        owner: usize,
    },
    /// Memory that has no address yet. Only the process that created it knows its size.
    Allocation {
        size: Option<u64>,
        owner: usize,
    },
    Reserved {
        bytes: u64,
    },
}

impl Resource {
    pub fn is_module(self) -> bool {
        self == Self::Module
    }

    pub fn is_stream(self) -> bool {
        matches!(self, Self::Stream { .. })
    }

    pub fn is_event(self) -> bool {
        matches!(self, Self::Event { .. })
    }

    pub fn is_memory(self) -> bool {
        matches!(self, Self::Memory { .. })
    }

    pub fn is_pinned(self) -> bool {
        matches!(self, Self::Pinned { .. })
    }

    /// The size of the resource's address range.
    pub fn bytes(self) -> u64 {
        match self {
            Self::Memory { bytes }
            | Self::Pinned { bytes, .. }
            | Self::Opened { bytes, .. }
            | Self::Reserved { bytes } => bytes,
            _ => 0,
        }
    }
}
