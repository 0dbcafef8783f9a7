//! The one place that decides the exit status.

use crate::Error;
use crate::answers::{Answer, Weight};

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
    /// A fault or a difference takes priority over missing information. An incomplete answer never
    /// gets status 0.
    pub(super) fn of(answer: &impl Answer) -> Self {
        match answer.unknowns().iter().map(|unknown| unknown.weight).max() {
            _ if answer.found() => Self::Found,
            Some(Weight::UnreadableInput) => Self::Usage,
            Some(Weight::Limit) | None => Self::Fine,
            Some(_) => Self::Unanswered,
        }
    }
}

/// Why a command gave no answer at all.
pub(super) struct CliError {
    pub(super) status: Status,
    pub(super) message: String,
}

pub(super) type Result<T = Status> = std::result::Result<T, CliError>;

impl CliError {
    pub(super) fn usage(message: impl Into<String>) -> Self {
        Self { status: Status::Usage, message: message.into() }
    }

    pub(super) fn unanswered(message: impl Into<String>) -> Self {
        Self { status: Status::Unanswered, message: message.into() }
    }
}

impl From<Error> for CliError {
    fn from(error: Error) -> Self {
        match error {
            Error::NoGpu => Self::unanswered(format!(
                "{error}; to see what topo does, try `topo --example nvswitch`"
            )),
            _ => Self::usage(error.to_string()),
        }
    }
}
