//! The steps that both gather evidence and judge it, such as running NCCL again under another
//! setting.
//!
//! `probe` and `import` only gather, and `answers` only judges. None of the three depends on
//! another.

mod compare;
pub(crate) mod partners;
mod settings;

use crate::Error;
use crate::probe::{LiveTest, Probe, Scope};
use crate::snapshot::Snapshot;

impl Probe {
    /// Takes a snapshot, and adds CUDA's claims and the results of the live test.
    ///
    /// The test runs in a copy of this program, whose `main` must therefore begin with
    /// [`serve_live_test`](crate::serve_live_test). Broken peer access has frozen hosts: drain the
    /// machine first.
    pub fn test(&self, test: &LiveTest) -> Result<Snapshot, Error> {
        self.test_within(test, &Scope::everything())
    }

    pub(crate) fn test_within(&self, test: &LiveTest, scope: &Scope) -> Result<Snapshot, Error> {
        let mut snapshot = self.begin_test(test, scope)?;
        settings::run_nccl(self, test, &mut snapshot);
        self.end_test(&mut snapshot)?;
        Ok(snapshot)
    }
}
