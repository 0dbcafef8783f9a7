//! Why a step failed, and whether the hardware is to blame.

use std::fmt;
use std::time::Duration;

use crate::probe::cuda::{CallError, code};
use crate::probe::live::limits;
use crate::snapshot::{Ending, Failure, Skip, SkipReason};

const PEERS_USED_UP: &str = "a GPU can have only eight peers, and other processes (often Xorg) \
    have used them all; list those processes with `sudo fuser -v /dev/nvidia*`";

#[derive(Clone)]
pub(in crate::probe::live) enum StepError {
    Call(CallError),
    Hang(Duration),
    /// The worker died, or sent an invalid reply.
    Crash(String),
    /// The step was not run.
    Skipped(Skip),
}

impl StepError {
    pub(super) fn interruption() -> Self {
        Self::Skipped(Skip::new(SkipReason::Interrupted, "interrupted"))
    }

    pub(in crate::probe::live) fn is_interruption(&self) -> bool {
        matches!(self, Self::Skipped(Skip { reason: SkipReason::Interrupted, .. }))
    }

    /// Whether a GPU could not be opened because it is in exclusive compute mode. Before 11.7, CUDA
    /// returned 101 (invalid device) for that.
    pub(super) fn is_exclusive_mode(&self) -> bool {
        matches!(self.code(), Some(code::UNAVAILABLE | code::INVALID_DEVICE))
    }

    /// Whether the driver only refused a call, so that the worker can continue.
    pub(in crate::probe::live) fn is_refusal(&self) -> bool {
        matches!(self, Self::Call(error) if error.is_refusal())
    }

    pub(in crate::probe::live) fn code(&self) -> Option<u32> {
        if let Self::Call(error) = self { error.code } else { None }
    }

    /// The reason to record the step as skipped, if the error is not the hardware's fault.
    pub(in crate::probe::live) fn as_skip(&self) -> Option<Skip> {
        if let Self::Skipped(skip) = self {
            return Some(skip.clone());
        }
        if matches!(self, Self::Call(CallError { ran_short: true, .. })) {
            return Some(Skip::new(
                SkipReason::OutOfResources,
                format!("{}: {self}", limits::OUT_OF_DESCRIPTORS),
            ));
        }
        let (reason, words) = match self.code()? {
            code::TOO_MANY_PEERS => (SkipReason::TooManyPeers, PEERS_USED_UP),
            code::OUT_OF_MEMORY => (SkipReason::OutOfMemory, "out of memory"),
            code::UNAVAILABLE => {
                (SkipReason::ExclusiveMode, "the GPU is in exclusive or prohibited compute mode")
            }
            code::NO_JIT | code::JIT_DISABLED => (
                SkipReason::NoPtxCompiler,
                "the driver's PTX compiler is missing or disabled, so the test kernels cannot be \
                 loaded",
            ),
            _ => return None,
        };
        Some(Skip::new(reason, format!("{words}: {self}")))
    }

    pub(in crate::probe::live) fn ending(&self) -> Ending {
        self.as_skip().map_or_else(|| Ending::Failed(self.failure()), Ending::Skipped)
    }

    /// The failure to record if `as_skip` returns `None`.
    pub(in crate::probe::live) fn failure(&self) -> Failure {
        match self {
            Self::Hang(deadline) => {
                Failure::Hang { seconds: (deadline.as_secs_f64() * 10.0).round() / 10.0 }
            }
            _ => Failure::Error { code: self.code(), message: self.to_string() },
        }
    }
}

impl fmt::Display for StepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hang(_) => self.failure().fmt(f),
            Self::Call(CallError { message, .. }) | Self::Crash(message) => f.write_str(message),
            Self::Skipped(skip) => f.write_str(&skip.detail),
        }
    }
}
