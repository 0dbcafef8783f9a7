//! The `fault` lines.

use super::line::{Line, Set, list, number};

/// The memory that a GPU accesses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Own,
    Host,
    Peer(usize),
}

/// The mechanism by which the GPU got access to that memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    InProcess,
    Ipc,
    Export,
}

/// The operation on the memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Transfer { by_kernel: bool, reads: bool },
    Atomic,
    Signal,
    Latency,
    ReadBack,
    Fill,
    Open,
    Share,
    Connect,
    Disconnect,
}

/// Which other transfers are queued at the same time as a transfer.
#[derive(Clone, Copy, PartialEq)]
pub enum Company {
    /// A transfer of another GPU.
    Together,
    /// A transfer in the other direction of the same route.
    BothDirections,
}

/// An operation of a GPU, which a fault may affect.
#[derive(Clone, Copy)]
pub struct Act {
    pub gpu: usize,
    pub target: Target,
    pub via: Via,
    pub way: Way,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Ones,
    Zeros,
    Drop,
    Mirror,
    Flip,
    Shift,
    Stale,
    Hang,
    Wedge,
    Crash,
    Sticky,
    Error(u32),
}

impl Fault {
    pub fn spoils_data(self) -> bool {
        !matches!(self, Self::Hang | Self::Wedge | Self::Crash | Self::Sticky | Self::Error(_))
    }
}

pub struct FaultRule {
    gpus: Set,
    targets: Vec<Target>,
    /// `None` means the four transfer methods.
    ways: Option<Vec<Way>>,
    vias: Option<Vec<Via>>,
    pub when: Option<Company>,
    /// The first `after` matching operations are not affected. After those, every `every`-th one
    /// is.
    pub after: u64,
    pub every: u64,
    pub fault: Fault,
}

impl FaultRule {
    pub fn parse(line: &Line<'_>) -> Self {
        let targets = match line.word(2) {
            "own" => vec![Target::Own],
            "host" => vec![Target::Host],
            peers => list::<Set>(peers).into_iter().map(Target::Peer).collect(),
        };
        let way = |name| match name {
            "kernel-read" => Way::Transfer { by_kernel: true, reads: true },
            "kernel-write" => Way::Transfer { by_kernel: true, reads: false },
            "copy-read" => Way::Transfer { by_kernel: false, reads: true },
            "copy-write" => Way::Transfer { by_kernel: false, reads: false },
            "atomic" => Way::Atomic,
            "signal" => Way::Signal,
            "latency" => Way::Latency,
            "read-back" => Way::ReadBack,
            "fill" => Way::Fill,
            "open" => Way::Open,
            "share" => Way::Share,
            "connect" => Way::Connect,
            "disconnect" => Way::Disconnect,
            _ => line.reject(name),
        };
        let via = |name| match name {
            "in-process" => Via::InProcess,
            "ipc" => Via::Ipc,
            "export" => Via::Export,
            _ => line.reject(name),
        };
        let company = |name| match name {
            "together" => Company::Together,
            "both-directions" => Company::BothDirections,
            _ => line.reject(name),
        };
        let named = || match line.word(3) {
            "ones" => Fault::Ones,
            "zeros" => Fault::Zeros,
            "drop" => Fault::Drop,
            "mirror" => Fault::Mirror,
            "flip" => Fault::Flip,
            "shift" => Fault::Shift,
            "stale" => Fault::Stale,
            "hang" => Fault::Hang,
            "wedge" => Fault::Wedge,
            "crash" => Fault::Crash,
            "sticky" => Fault::Sticky,
            kind => line.reject(kind),
        };
        Self {
            gpus: list(line.word(1)),
            targets,
            ways: line.option("way").map(|names| names.split(',').map(way).collect()),
            vias: line.option("via").map(|names| names.split(',').map(via).collect()),
            when: line.option("when").map(company),
            after: line.option("after").map_or(0, number),
            every: line.option("every").map_or(1, number),
            fault: line.option("error").map_or_else(named, |code| Fault::Error(number(code))),
        }
    }

    pub fn fits(&self, act: Act) -> bool {
        let is_its_way = match &self.ways {
            Some(ways) => ways.contains(&act.way),
            None => matches!(act.way, Way::Transfer { .. }),
        };
        is_its_way
            && self.gpus.contains(&act.gpu)
            && self.targets.contains(&act.target)
            && self.vias.as_ref().is_none_or(|vias| vias.contains(&act.via))
    }
}
