//! What to do about each Xid. `data/xids.tsv` is the table, with its sources.

use std::sync::LazyLock;

use crate::snapshot::IdSet;
use crate::util::table;

/// A row of the table.
pub(crate) struct Xid {
    codes: IdSet,
    pub(crate) action: XidAction,
    pub(crate) meaning: &'static str,
}

#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum XidAction {
    Application,
    Ignore,
    Nvlink,
    Reset,
    Reboot,
    Power,
    Support,
}

static ALL: LazyLock<Vec<Xid>> = LazyLock::new(|| {
    let parse = |[codes, action, meaning, _source]: [&'static str; 4]| {
        Some(Xid { codes: codes.parse().ok()?, action: action.parse().ok()?, meaning })
    };
    let rows = table::rows(include_str!("../../../data/xids.tsv"));
    rows.map(|row| parse(row).expect("a test reads every row")).collect()
});

impl Xid {
    /// The row of a code, unless that is newer than the table.
    pub(crate) fn of(code: u32) -> Option<&'static Self> {
        ALL.iter().find(|row| row.codes.contains(code))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_xid_has_exactly_one_row() {
        for code in 1..=173 {
            assert_eq!(ALL.iter().filter(|row| row.codes.contains(code)).count(), 1, "Xid {code}");
        }
    }
}
