//! Exit statuses, and the failures that lead to them.

use super::output;
use crate::Error;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    Fine = 0,
    /// A fault or a difference.
    Found = 1,
    /// Wrong usage, or unreadable input.
    Usage = 2,
    /// The question could not be answered here, or not in full.
    Unanswered = 3,
}

impl Status {
    /// What was found outweighs what is unknown, and unknown is never fine.
    pub(super) fn of(found: bool, complete: bool) -> Self {
        match (found, complete) {
            (true, _) => Self::Found,
            (false, true) => Self::Fine,
            (false, false) => Self::Unanswered,
        }
    }
}

/// A command that gave no answer.
pub(super) struct Failure {
    status: Status,
    pub(super) message: String,
}

pub(super) type Outcome = Result<Status, Failure>;

impl Failure {
    pub(super) fn usage(message: impl Into<String>) -> Self {
        Self { status: Status::Usage, message: message.into() }
    }

    pub(super) fn unanswered(message: impl Into<String>) -> Self {
        Self { status: Status::Unanswered, message: message.into() }
    }

    pub(super) fn report(self) -> Status {
        output::say(&self.message);
        self.status
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::NoGpu => Self::unanswered(format!(
                "{error}; to see what topo does, try `topo --example nvswitch`"
            )),
            _ => Self::usage(error.to_string()),
        }
    }
}
