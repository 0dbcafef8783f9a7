//! From what the live test saw to a verdict.

use std::fmt;

use crate::snapshot::{Delivery, Failure, Trial};

/// What became of a pair. The label never predicts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// Peer access is claimed, and every word arrived in all four ways. So it did across
    /// processes, by each mechanism that the platform has.
    Ok,
    /// Peer access is not claimed.
    Unsupported,
    /// It was not tested, or not to the end.
    Untested,
    /// A call failed, or the test process crashed.
    Error,
    /// A step gave no answer within its deadline.
    Hang,
    /// The data was wrong.
    Broken,
}

impl Verdict {
    /// Whether something was seen to be broken.
    pub fn is_fault(self) -> bool {
        matches!(self, Self::Error | Self::Hang | Self::Broken)
    }

    pub(crate) fn of(trial: &Trial) -> Self {
        let faults = trial.deliveries().filter_map(|delivery| match delivery {
            Delivery::Ok => None,
            Delivery::Wrong(_) => Some(Self::Broken),
            Delivery::Failed(failure) => Some(Self::of_failure(failure)),
        });
        let reads = trial.latency_damage.iter().map(|_| Self::Broken);
        let step = trial.failed_step.iter().map(|step| Self::of_failure(&step.failure));
        match faults.chain(reads).chain(step).max() {
            Some(fault) => fault,
            None if trial.passed() => Self::Ok,
            None if trial.is_unavailable() => Self::Unsupported,
            None => Self::Untested,
        }
    }

    fn of_failure(failure: &Failure) -> Self {
        if matches!(failure, Failure::Hang { .. }) { Self::Hang } else { Self::Error }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ok => "ok",
            Self::Unsupported => "unsupported",
            Self::Untested => "untested",
            Self::Error => "error",
            Self::Hang => "hang",
            Self::Broken => "broken",
        })
    }
}
