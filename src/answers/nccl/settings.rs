//! How NCCL interprets its environment variables.

use std::collections::BTreeMap;
use strum::IntoEnumIterator;

use super::PathType;
use crate::snapshot::{Assignment, Nccl, NcclSetting, Variable};

/// The variables that are set.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings(BTreeMap<Variable, Assignment>);

/// What NCCL does when NVML refuses peer access to a pair.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnRefusal {
    /// It stops if the pair has NVLink, and otherwise runs without peer access.
    Stop,
    DoWithout,
    /// It does not ask NVML.
    Ignore,
}

impl Settings {
    pub(crate) fn of(nccl: &Nccl) -> Self {
        Self(nccl.variables.known().cloned().unwrap_or_default())
    }

    /// A copy of these settings, with `changes` set in the environment.
    pub(super) fn with(&self, changes: &[(Variable, String)]) -> Self {
        let mut changed = self.clone();
        for (variable, value) in changes {
            changed.0.insert(*variable, Assignment { value: value.clone(), file: None });
        }
        changed
    }

    /// A copy of these settings, overridden by the setting of a run.
    pub(super) fn under(&self, setting: &NcclSetting) -> Self {
        let mut changed = self.clone();
        for variable in Variable::iter() {
            match setting.get(variable.into_str()).cloned() {
                Some(Some(value)) => {
                    _ = changed.0.insert(variable, Assignment { value, file: None })
                }
                Some(None) => _ = changed.0.remove(&variable),
                None => {}
            }
        }
        changed
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Variable, &Assignment)> {
        self.0.iter().map(|(&variable, assignment)| (variable, assignment))
    }

    pub(crate) fn get(&self, variable: Variable) -> Option<&Assignment> {
        self.0.get(&variable)
    }

    fn number(&self, variable: Variable) -> Option<i64> {
        let value = &self.get(variable)?.value;
        (!value.is_empty()).then(|| leading_number(value))
    }

    /// Whether a boolean variable is on. For most of them, only the value 1 counts as on.
    pub(crate) fn is_on(&self, variable: Variable) -> bool {
        let number = self.number(variable).unwrap_or(0);
        match variable {
            Variable::NvbDisable | Variable::IbDisable => number != 0,
            _ => number == 1,
        }
    }

    /// The level for peer access that was set, and the variable that set it.
    pub(crate) fn p2p_level(&self) -> Option<(PathType, Variable)> {
        if self.is_on(Variable::P2pDisable) {
            return Some((PathType::Loc, Variable::P2pDisable));
        }
        Some((self.level(Variable::P2pLevel)?, Variable::P2pLevel))
    }

    /// A level is a name in capitals, or a number as in NCCL's older releases.
    pub(super) fn level(&self, variable: Variable) -> Option<PathType> {
        let value = &self.get(variable)?.value;
        if !value.starts_with(|first: char| first.is_ascii_digit()) {
            return PathType::ALL.into_iter().find(|level| level.to_string() == *value);
        }
        Some(match leading_number(value) {
            0 => PathType::Loc,
            1 => PathType::Pix,
            2 => PathType::Pxb,
            3 => PathType::Phb,
            _ => PathType::Sys,
        })
    }

    /// The farthest path on which NCCL uses GPUDirect RDMA. The default is `PXB`, and on Grace
    /// `P2C`.
    pub(super) fn gdr_level(&self) -> PathType {
        self.level(Variable::NetGdrLevel).unwrap_or(PathType::P2c)
    }

    pub(super) fn on_refusal(&self) -> OnRefusal {
        match self.number(Variable::IgnoreDisabledP2p) {
            None | Some(0) => OnRefusal::Stop,
            Some(2) => OnRefusal::Ignore,
            Some(_) => OnRefusal::DoWithout,
        }
    }

    /// Whether processes are told to share memory by cuMem, or told not to.
    pub(super) fn cumem(&self) -> Option<bool> {
        const AUTOMATIC: i64 = -2;
        self.number(Variable::CumemEnable).filter(|&number| number != AUTOMATIC).map(|n| n > 0)
    }

    /// Whether NCCL may use an RDMA device. `NCCL_IB_HCA` lists name prefixes, each with an
    /// optional port. A `^` before the list excludes them, and a `=` requires exact names.
    pub(super) fn admits_nic(&self, name: &str) -> bool {
        if self.is_on(Variable::IbDisable) {
            return false;
        }
        let list = self.get(Variable::IbHca).map_or("", |assignment| &assignment.value);
        let (excludes, list) = list.strip_prefix('^').map_or((false, list), |rest| (true, rest));
        let (whole, list) = list.strip_prefix('=').map_or((false, list), |rest| (true, rest));
        let entries = list.split(',').filter_map(|entry| entry.split(':').next());
        let mut entries = entries.filter(|entry| !entry.is_empty()).peekable();
        let listed = entries.peek().is_none()
            || entries.any(|entry| if whole { name == entry } else { name.starts_with(entry) });
        listed != excludes
    }

    /// Whether a variable has a value that NCCL does not understand, such as `pxb` or `true`. NCCL
    /// gives no warning. It treats such a level as unset, and such a boolean as 0.
    pub(crate) fn is_misspelt(&self, variable: Variable) -> bool {
        let Some(Assignment { value, .. }) = self.get(variable) else { return false };
        match variable {
            _ if value.is_empty() => false,
            Variable::P2pLevel | Variable::NetGdrLevel => self.level(variable).is_none(),
            Variable::IbHca | Variable::TopoFile | Variable::GraphFile => false,
            _ => leading_number(value) == 0 && !value.trim_start().starts_with('0'),
        }
    }
}

/// Like C's `strtol` for the small numbers that matter here: what follows the digits is ignored,
/// and no digits give 0.
fn leading_number(text: &str) -> i64 {
    let text = text.trim_start();
    let (sign, text) = match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    let (radix, text) = text.strip_prefix("0x").map_or((10, text), |rest| (16, rest));
    let digits = text.chars().map_while(|character| character.to_digit(radix));
    let append = |number: i64, digit: u32| -> i64 {
        number.saturating_mul(radix.into()).saturating_add(digit.into())
    };
    sign * digits.fold(0, append)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(variable: Variable, value: &str) -> Settings {
        Settings::default().with(&[(variable, value.into())])
    }

    #[test]
    fn a_level_is_a_name_in_capitals_or_an_old_number() {
        let level = |value| set(Variable::P2pLevel, value).p2p_level().map(|(level, _)| level);
        assert_eq!(level("NVL"), Some(PathType::Nvl));
        assert_eq!(level("0"), Some(PathType::Loc));
        assert_eq!(level("3x"), Some(PathType::Phb));
        assert_eq!(level("99999999999999999999"), Some(PathType::Sys));
        for junk in ["nvl", "NODE", "NVL ", "NVL\r", "\"SYS\"", "-1"] {
            assert_eq!(level(junk), None);
            assert!(set(Variable::P2pLevel, junk).is_misspelt(Variable::P2pLevel));
        }
    }

    #[test]
    fn only_1_disables_peer_access() {
        let disables = |value| set(Variable::P2pDisable, value).p2p_level().is_some();
        assert!(["1", " 1", "01", "0x1", "1\r", "1 # why"].into_iter().all(disables));
        assert!(!["0", "2", "true", "\"1\"", ""].into_iter().any(disables));
    }

    #[test]
    fn the_list_of_nics_has_prefixes_names_and_exclusions() {
        let admitted = |list| {
            let settings = set(Variable::IbHca, list);
            ["mlx5_1", "mlx5_10", "mlx5_2"].map(|name| settings.admits_nic(name))
        };
        assert_eq!(admitted(""), [true, true, true]);
        assert_eq!(admitted("mlx5_1"), [true, true, false]);
        assert_eq!(admitted("=mlx5_1:1,mlx5_2:1"), [true, false, true]);
        assert_eq!(admitted("^=mlx5_1"), [false, true, true]);
    }
}
