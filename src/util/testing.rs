//! What the unit tests of several modules share.

use proptest::test_runner::{Config, RngSeed};

use crate::{Probe, Snapshot};

/// Property tests try the same cases on every run.
pub(crate) fn seeded(cases: u32) -> Config {
    let rng_seed = RngSeed::Fixed(1);
    Config { cases, rng_seed, failure_persistence: None, max_shrink_iters: 0, ..Config::default() }
}

/// Expands a machine description into a sysfs tree, and takes a snapshot of it.
pub(crate) fn snapshot_of(description: &str) -> Snapshot {
    let root = tempfile::tempdir().unwrap();
    stand_in::expand(description, root.path());
    Probe::sysroot(root.path()).snapshot().unwrap()
}

pub(crate) fn random_snapshot(seed: u64) -> Snapshot {
    snapshot_of(&stand_in::random_machine(seed))
}
