//! What a check found, as far as it bears on a job.

use std::collections::{BTreeMap, BTreeSet};

use crate::snapshot::{FunctionId, Mechanism};
use crate::topology::Device;

/// The results of a check. Those of a machine that was not checked are empty.
#[derive(Clone, Debug, Default)]
pub(crate) struct Results {
    /// For each ordered pair that claims peer access, whether each mechanism that was tried to its
    /// end worked.
    pub(crate) pairs: BTreeMap<(FunctionId, FunctionId), BTreeMap<Mechanism, bool>>,
    /// The ordered pairs for which CUDA claims no peer access.
    pub(crate) unclaimed: BTreeSet<(FunctionId, FunctionId)>,
    /// Those of them whose copy through the host failed.
    pub(crate) broken_copies: BTreeSet<(FunctionId, FunctionId)>,
    /// The GPUs that no job can use.
    pub(crate) unusable: BTreeSet<FunctionId>,
}

impl Results {
    /// Whether peer access between two GPUs works for processes that share memory in any of these
    /// ways. Each maps the other's memory, so both directions count.
    ///
    /// A failure within one process counts against every way. So does a failure of another way,
    /// unless this one was seen to work.
    pub(crate) fn works(&self, a: &Device, b: &Device, sharing: &[Mechanism]) -> Option<bool> {
        let one_way = |ids: (FunctionId, FunctionId)| -> Option<bool> {
            let tried = self.pairs.get(&ids)?;
            if tried.values().all(|&worked| worked) {
                return tried.get(&Mechanism::InProcess).copied();
            }
            let needed = [Mechanism::InProcess].iter().chain(sharing);
            Some(needed.into_iter().all(|mechanism| tried.get(mechanism) == Some(&true)))
        };
        match (one_way((a.id, b.id)), one_way((b.id, a.id))) {
            (Some(false), _) | (_, Some(false)) => Some(false),
            (Some(true), Some(true)) => Some(true),
            _ => None,
        }
    }

    /// Whether peer access between two GPUs was tested, and nothing failed.
    pub(crate) fn passed(&self, a: &Device, b: &Device) -> bool {
        self.works(a, b, &Mechanism::ACROSS_PROCESSES) == Some(true)
    }

    pub(super) fn copy_fails(&self, a: &Device, b: &Device) -> bool {
        self.broken_copies.contains(&(a.id, b.id)) || self.broken_copies.contains(&(b.id, a.id))
    }

    /// Whether anything failed between two GPUs.
    pub(crate) fn is_faulty(&self, a: &Device, b: &Device) -> bool {
        self.copy_fails(a, b) || self.fails(a, b, &Mechanism::ACROSS_PROCESSES)
    }

    pub(crate) fn fails(&self, a: &Device, b: &Device, sharing: &[Mechanism]) -> bool {
        self.works(a, b, sharing) == Some(false)
    }
}
