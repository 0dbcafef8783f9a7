//! A node's verdict in one word.

use crate::answers::Answer;
use crate::answers::check::Checked;

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    Failed,
    /// The check could not run, or its file could not be read.
    NotChecked,
    /// Something that was asked for was not done.
    Incomplete,
    /// Nothing fails it, and the live test was not asked for.
    Untested,
    Passed,
}

impl Standing {
    pub(crate) const ALL: [Self; 5] =
        [Self::Failed, Self::NotChecked, Self::Incomplete, Self::Untested, Self::Passed];

    pub(crate) fn of(checked: &Checked) -> Self {
        if checked.found() {
            Self::Failed
        } else if checked.unknowns().iter().any(|unknown| unknown.incomplete) {
            Self::Incomplete
        } else if checked.report.live {
            Self::Passed
        } else {
            Self::Untested
        }
    }

    /// Its stable name.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::NotChecked => "not-checked",
            Self::Incomplete => "incomplete",
            Self::Untested => "untested",
            Self::Passed => "passed",
        }
    }
}
